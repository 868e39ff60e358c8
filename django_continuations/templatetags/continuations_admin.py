"""Filters for the admin's templates. Whatever a job supplied goes through one that masks it.

Django imports this even where the admin isn't installed, so it must not import that package.
"""

from datetime import datetime
from urllib.parse import urlencode

from django import template
from django.utils import timezone
from django.utils.html import format_html
from django.utils.translation import gettext as _

from django_continuations import display, masking
from django_continuations.models import BatchJob

register = template.Library()

register.filter("amount_done", display.amount_done)
register.filter("duration", display.duration)
register.filter("job_title", display.title)
register.filter("moment", display.moment)
register.filter("number", display.number)
register.filter("pairs", display.pairs)
register.filter("percent", display.percent)
register.filter("reason", display.reason)
register.filter("shorten", display.shorten)
register.filter("speed", display.speed)


@register.simple_tag(takes_context=True)
def job_url(context: template.RequestContext, name: str, *args: object) -> str:
    """Return the address of one of the admin's views, which remembers how the list was filtered."""
    return str(context["job_admin"].url(context.request, name, *args))


@register.simple_tag(takes_context=True)
def with_parameter(context: template.RequestContext, name: str, value: object) -> str:
    """Like ``querystring``, for a parameter whose name is in a variable."""
    query = {**context.request.GET.dict(), name: value}
    return f"?{urlencode({name: value for name, value in query.items() if value is not None})}"


@register.filter
def masked(value: object, job: BatchJob) -> str:
    return display.value(job, value)


@register.filter
def scrubbed(text: str, job: BatchJob) -> str:
    return masking.scrubbed(job, text)


@register.filter
def ago(at: datetime) -> str:
    age = timezone.now() - at
    text = _("just now") if age.total_seconds() < 10 else _("%s ago") % display.duration(age, 1)
    markup = '<time datetime="{}" title="{}">{}</time>'
    return format_html(markup, at.isoformat(), display.moment(at), text)
