"""Makes spreadsheets, and reads them as a loop does."""

import io

import pytest
from django import forms
from django.core.files.base import ContentFile
from openpyxl import Workbook

from django_continuations import InvalidSourceError, Spreadsheet
from django_continuations.sources.base import NoItem
from tests.sources.resuming import walk


class PriceRow(forms.Form):
    sku = forms.CharField(label="Article no.")
    unit_price = forms.DecimalField(decimal_places=3)
    valid_from = forms.DateField(required=False)


def workbook(*rows, edit=lambda book: None):
    book, file = Workbook(), io.BytesIO()
    for row in rows:
        book.active.append(row)
    edit(book)
    book.save(file)
    return file.getvalue()


def source(content, **options):
    return Spreadsheet(ContentFile(content, name="upload"), **options)


def read(content, **options):
    """Return each item, or the reason for which its row is refused."""
    items = walk(source(content, **options))
    return [item.rejection if isinstance(item, NoItem) else item for item in items]


def refusal(content, **options):
    with pytest.raises(InvalidSourceError, match=r"^upload can't be read") as caught:
        source(content, **options).plan(count=True)
    return str(caught.value)
