"""The columns of the list. ``JobChangeList`` has given each job its summary."""

from typing import Any

from django.contrib import admin
from django.template.loader import render_to_string
from django.utils.translation import gettext_lazy as _


def _column(name: str, heading: Any) -> Any:
    @admin.display(description=heading)
    def cell(job: Any) -> str:
        context = {"job": job, "summary": job._summary}
        return render_to_string(f"django_continuations/cells/{name}.html", context)

    # The admin makes the column's CSS class of it.
    cell.__name__ = name
    return cell


COLUMNS = [
    _column("description", _("job")),
    _column("badge", _("status")),
    _column("position", _("step")),
    _column("remarks", _("last error or wait")),
]
