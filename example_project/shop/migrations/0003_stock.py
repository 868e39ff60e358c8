from django.db import migrations, models

import django_continuations


class Migration(migrations.Migration):
    dependencies = [
        ("django_continuations", "0002_items_events_and_files"),
        ("shop", "0002_payouts"),
    ]

    operations = [
        migrations.CreateModel(
            name="SyncStock",
            fields=[],
            options={
                "proxy": True,
                "indexes": [],
                "constraints": [],
            },
            bases=(django_continuations.ContinuableJob, "django_continuations.batchjob"),
        ),
        migrations.AddField(
            model_name="product",
            name="stock",
            field=models.PositiveIntegerField(blank=True, null=True),
        ),
    ]
