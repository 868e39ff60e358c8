"""The lines that a job's steps write with ``step.log``."""

import logging

from django.db import models
from django.utils import timezone
from django.utils.translation import gettext_lazy as _

from django_continuations.models.fields import ValueField
from django_continuations.models.history import History


class LogLine(History):
    job = models.ForeignKey("BatchJob", models.CASCADE, related_name="+", db_index=False)
    created_at = models.DateTimeField(_("time"), default=timezone.now)
    # As in the logging module: 20 is INFO.
    level = models.SmallIntegerField(_("level"))
    step = models.CharField(_("step"), max_length=200)
    # The key or line of the item in hand.
    item = ValueField(_("item"), null=True)
    message = models.TextField(_("message"))

    class Meta(History.Meta):
        indexes = [models.Index(fields=["job", "id"], name="continuations_log_job")]

    def __str__(self) -> str:
        return f"{self.level_name} {self.message}"

    @property
    def level_name(self) -> str:
        return logging.getLevelName(self.level)
