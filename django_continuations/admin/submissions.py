"""Makes a form act once, however often a double click or the Back button sends it."""

import secrets
import time
from collections.abc import Callable
from datetime import timedelta
from functools import wraps
from typing import Any, cast

from django.contrib import messages
from django.http import HttpRequest, HttpResponse, HttpResponseRedirect
from django.utils import timezone
from django.utils.crypto import salted_hmac
from django.utils.translation import gettext as _

from django_continuations.db import TRANSIENT_ERRORS
from django_continuations.models import FormSubmission

KEY_INPUT = "_form_key"
KEPT_FOR = timedelta(days=30)
# How long a second request waits to learn what came of the first.
WAIT_SECONDS = 20


def key_for_page(request: HttpRequest) -> str:
    """Return the key for a page's forms. A form that is shown again unused keeps its key."""
    return (may_act(request) and request.POST.get(KEY_INPUT)) or secrets.token_hex(16)


def may_act(request: HttpRequest) -> bool:
    """False if the view must show its form instead of acting on it."""
    return request.method == "POST" and not hasattr(request, "form_was_used")


def acts_once[View: Callable[..., HttpResponse]](view: View) -> View:
    """Answer a repeat of a form as the first was answered. A view that has acted redirects."""

    @wraps(view)
    def wrapper(admin: Any, request: HttpRequest, *args: Any, **kwargs: Any) -> HttpResponse:
        # Keeps the values, which may be secrets, out of Django's error reports.
        vars(request)["sensitive_post_parameters"] = "__ALL__"
        if not request.POST.get(KEY_INPUT):
            return view(admin, request, *args, **kwargs)
        key = _digest([request.user.pk, request.path, request.POST[KEY_INPUT]])[:32]
        values = _values_digest(request)
        earlier = _claim(key, values)
        if earlier and not earlier.location:
            messages.warning(request, _("That form was sent before, and may still take effect."))
            return HttpResponseRedirect(admin.url(request, "changelist"))
        if earlier and earlier.values_digest == values:
            messages.info(request, _("That is done. The form was sent again, but acted once."))
            return HttpResponseRedirect(earlier.location)
        if earlier:
            messages.warning(request, _("This form has acted already. Send it again to repeat it."))
            vars(request)["form_was_used"] = True
            return view(admin, request, *args, **kwargs)

        claimed = FormSubmission.objects.filter(key=key)
        try:
            response = view(admin, request, *args, **kwargs)
        except BaseException as error:
            # A connection may have dropped after the view's commit.
            if not isinstance(error, TRANSIENT_ERRORS):
                claimed.delete()
            raise
        if location := response.get("Location"):
            claimed.update(location=location)
        else:
            claimed.delete()
        return response

    return cast(View, wrapper)


def _claim(key: str, values_digest: str) -> FormSubmission | None:
    """Take a key for this request, or else return the submission that has it."""
    FormSubmission.objects.filter(created_at__lt=timezone.now() - KEPT_FOR).delete()
    deadline = time.monotonic() + WAIT_SECONDS
    while True:
        submission: FormSubmission
        submission, is_new = FormSubmission.objects.get_or_create(
            key=key, defaults={"values_digest": values_digest}
        )
        if is_new:
            return None
        if submission.location or time.monotonic() > deadline:
            return submission
        time.sleep(0.05)


def _values_digest(request: HttpRequest) -> str:
    values = [each for each in sorted(request.POST.lists()) if each[0] != "csrfmiddlewaretoken"]
    files = [(name, f.name, f.size) for name, sent in sorted(request.FILES.lists()) for f in sent]
    return _digest([values, files])


def _digest(value: object) -> str:
    # Keyed, since the values may be secrets.
    return salted_hmac(__name__, ascii(value), algorithm="sha256").hexdigest()
