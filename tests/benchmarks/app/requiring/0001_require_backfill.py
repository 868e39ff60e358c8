from django.conf import settings
from django.db import migrations

from django_continuations.operations import RequireJob


class Migration(migrations.Migration):
    atomic = False

    operations = [RequireJob("app.Feature", arguments=settings.BENCH_ARGUMENTS)]
