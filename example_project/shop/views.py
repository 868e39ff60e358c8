"""Pages on which a user uploads a price list, and follows its import."""

from django.contrib.auth.decorators import login_required
from django.http import HttpRequest, HttpResponse
from django.shortcuts import get_object_or_404, redirect, render

from shop.forms import PriceListUpload
from shop.jobs import ImportPrices


@login_required
def upload_prices(request: HttpRequest) -> HttpResponse:
    form = PriceListUpload(request.POST or None, request.FILES or None)
    if form.is_valid():
        job = ImportPrices.using(started_by=request.user).enqueue(form.cleaned_data["price_list"])
        return redirect("price_import", job.pk)
    imports = ImportPrices.objects.started_by(request.user).order_by("-id")[:10]
    return render(request, "shop/upload_prices.html", {"form": form, "imports": imports})


@login_required
def price_import(request: HttpRequest, job_id: int) -> HttpResponse:
    job = get_object_or_404(ImportPrices.objects.started_by(request.user), pk=job_id)
    return render(request, "shop/price_import.html", {"job": job})
