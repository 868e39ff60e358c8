from decimal import Decimal

from django import forms


class PriceListUpload(forms.Form):
    price_list = forms.FileField(help_text="CSV or .xlsx, with the columns SKU, Name and Price.")


class PriceRow(forms.Form):
    """One row of a price list."""

    sku = forms.SlugField(max_length=20)
    name = forms.CharField(max_length=100)
    price = forms.DecimalField(max_digits=8, decimal_places=2, min_value=Decimal("0.01"))
