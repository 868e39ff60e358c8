from django.db import migrations

from django_continuations.operations import EnqueueJob


class Migration(migrations.Migration):
    dependencies = [("wallets", "0002_add_cents")]

    operations = [EnqueueJob("wallets.FillCents")]
