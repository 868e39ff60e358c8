from django.db import migrations

from django_continuations.operations import RequireJob


class Migration(migrations.Migration):
    atomic = False
    dependencies = [("wallets", "0003_enqueue_fill")]

    operations = [RequireJob("wallets.FillCents")]
