"""The columns of the list. ``JobChangeList`` has given each job its standing."""

from typing import Any

from django.contrib import admin
from django.template.loader import render_to_string
from django.utils.translation import gettext_lazy as _


@admin.display(description=_("job"))
def job(job: Any) -> str:
    return _render("name", job)


@admin.display(description=_("status"))
def status(job: Any) -> str:
    return _render("status", job)


@admin.display(description=_("step"))
def progress(job: Any) -> str:
    return _render("step", job)


@admin.display(description=_("last error"))
def last_error(job: Any) -> str:
    return _render("error", job)


@admin.display(description=_("started"))
def started(job: Any) -> str:
    return _render("started", job)


def _render(name: str, job: Any) -> str:
    context = {"job": job, "standing": job._standing}
    return render_to_string(f"django_continuations/cells/{name}.html", context)
