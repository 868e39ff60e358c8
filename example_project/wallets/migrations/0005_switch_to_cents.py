from django.db import migrations, models


class Migration(migrations.Migration):
    dependencies = [("wallets", "0004_require_fill")]

    operations = [
        migrations.AlterField("wallet", "cents", models.BigIntegerField()),
        migrations.AlterField(
            "wallet", "credit", models.DecimalField(decimal_places=2, max_digits=10, null=True)
        ),
    ]
