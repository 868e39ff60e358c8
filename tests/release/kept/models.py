from django.db import models


class Item(models.Model):
    """What the jobs walk."""

    rank = models.IntegerField(null=True)

    def __str__(self):
        return f"Item {self.pk}"


class Done(models.Model):
    """One row for each time that a job handled an item."""

    label = models.CharField(max_length=50)
    item = models.CharField(max_length=50)

    def __str__(self):
        return f"{self.label}: {self.item}"
