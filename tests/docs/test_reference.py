import re

from django.dispatch import Signal

import django_continuations
from django_continuations import Step, conf, signals, testing
from django_continuations.job import StepOptions
from tests.support.project import CHECKOUT


def test_the_reference_has_every_public_name():
    code = " ".join(re.findall(r"`([^`]+)`", (CHECKOUT / "docs/reference.md").read_text()))
    names = {
        *django_continuations.__all__,
        *testing.__all__,
        *StepOptions.__annotations__,
        *conf.DEFAULTS,
        *(name for name in vars(Step) if not name.startswith("_")),
        *(name for name, value in vars(signals).items() if isinstance(value, Signal)),
    }

    assert {name.lower() for name in names} - set(re.findall(r"\w+", code.lower())) == set()
