"""Django's catalogues translate any message that they share with this app, whatever it means."""

import gettext
import re
from pathlib import Path

import django
import pytest
from django.utils import translation

import django_continuations
from tests.admin.visiting import job_that_is, text, url

WITHOUT_CONTEXT = re.compile(
    r"""\b(?:_|gettext|gettext_lazy)\(\s*"([^"]+)"|translate ["']([^"']+)["'](?! context)"""
)
SAME_MEANING = {"All", "Home", "No", "No, take me back", "Select %s", "Yes", "or"}


def test_only_words_that_mean_the_same_are_left_to_djangos_catalogues():
    package = Path(django_continuations.__file__).parent
    sources = [*package.rglob("*.py"), *package.rglob("*.html")]
    found = [WITHOUT_CONTEXT.findall(path.read_text(encoding="utf-8")) for path in sources]
    ours = {in_code or in_template for each in found for in_code, in_template in each}
    catalogues = Path(django.__file__).parent.rglob("de/LC_MESSAGES/django.mo")
    theirs = set()
    for path in catalogues:
        with path.open("rb") as file:
            catalogue = gettext.GNUTranslations(file)
        theirs |= {message for message in ours if catalogue.gettext(message) != message}

    assert "Home" in theirs
    assert theirs <= SAME_MEANING


@pytest.mark.django_db(transaction=True)
def test_a_cancelled_job_does_not_read_as_deleted_in_german(admin_client):
    job = job_that_is("cancelled")

    with translation.override("de"):
        words = text(admin_client.get(url(job)))

    assert f"#{job.pk} Cancelled" in words
    assert "löscht" not in words
