from django.db import models


class WatchedReceipt(models.Model):
    """A project's row that would go down with its job."""

    job = models.ForeignKey("django_continuations.BatchJob", models.CASCADE, related_name="+")

    def __str__(self):
        return f"Receipt {self.pk}"
