from django.db import migrations

import django_continuations


class Migration(migrations.Migration):
    dependencies = [
        ("django_continuations", "0002_items_events_and_files"),
        ("shop", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="PayOutTakings",
            fields=[],
            options={
                "proxy": True,
                "indexes": [],
                "constraints": [],
            },
            bases=(django_continuations.ContinuableJob, "django_continuations.batchjob"),
        ),
    ]
