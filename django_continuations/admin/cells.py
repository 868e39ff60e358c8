"""The columns of the list. ``JobChangeList`` has given each job its summary."""

from typing import Any

from django.contrib import admin
from django.template.loader import render_to_string
from django.utils.translation import gettext_lazy as _


@admin.display(description=_("job"))
def description(job: Any) -> str:
    return _render("description", job)


@admin.display(description=_("status"))
def badge(job: Any) -> str:
    return _render("badge", job)


@admin.display(description=_("step"))
def position(job: Any) -> str:
    return _render("position", job)


@admin.display(description=_("last error or wait"))
def remarks(job: Any) -> str:
    return _render("remarks", job)


def _render(name: str, job: Any) -> str:
    context = {"job": job, "summary": job._summary}
    return render_to_string(f"django_continuations/cells/{name}.html", context)
