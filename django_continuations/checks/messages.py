"""Makes a check's message from its code."""

from django.core import checks


def problem(code: str, text: str, hint: str, obj: object = None) -> checks.CheckMessage:
    kind = checks.Error if code.startswith("E") else checks.Warning
    return kind(text, hint=hint, obj=obj, id=f"django_continuations.{code}")
