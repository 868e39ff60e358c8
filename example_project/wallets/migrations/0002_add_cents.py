from django.db import migrations, models

import django_continuations


class Migration(migrations.Migration):
    dependencies = [("wallets", "0001_initial"), ("django_continuations", "0001_initial")]

    operations = [
        migrations.AddField("wallet", "cents", models.BigIntegerField(null=True)),
        migrations.CreateModel(
            name="FillCents",
            fields=[],
            options={"proxy": True, "indexes": [], "constraints": []},
            bases=(django_continuations.ContinuableJob, "django_continuations.batchjob"),
        ),
    ]
