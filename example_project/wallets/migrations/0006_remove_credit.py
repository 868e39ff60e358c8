from django.db import migrations


class Migration(migrations.Migration):
    dependencies = [("wallets", "0005_switch_to_cents")]

    operations = [migrations.RemoveField("wallet", "credit")]
