from django.db import migrations, models

import django_continuations


class Migration(migrations.Migration):
    initial = True

    dependencies = [
        ("django_continuations", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="Done",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("label", models.CharField(max_length=50)),
                ("item", models.CharField(max_length=50)),
            ],
        ),
        migrations.CreateModel(
            name="Item",
            fields=[
                (
                    "id",
                    models.BigAutoField(
                        auto_created=True, primary_key=True, serialize=False, verbose_name="ID"
                    ),
                ),
                ("rank", models.IntegerField(null=True)),
            ],
        ),
        migrations.CreateModel(
            name="KeptJob",
            fields=[],
            options={
                "proxy": True,
                "indexes": [],
                "constraints": [],
            },
            bases=(django_continuations.ContinuableJob, "django_continuations.batchjob"),
        ),
        migrations.CreateModel(
            name="ByKey",
            fields=[],
            options={
                "proxy": True,
                "indexes": [],
                "constraints": [],
            },
            bases=("kept.keptjob",),
        ),
        migrations.CreateModel(
            name="ByOrdering",
            fields=[],
            options={
                "proxy": True,
                "indexes": [],
                "constraints": [],
            },
            bases=("kept.keptjob",),
        ),
        migrations.CreateModel(
            name="CsvImport",
            fields=[],
            options={
                "proxy": True,
                "indexes": [],
                "constraints": [],
            },
            bases=("kept.keptjob",),
        ),
        migrations.CreateModel(
            name="EveryValue",
            fields=[],
            options={
                "proxy": True,
                "indexes": [],
                "constraints": [],
            },
            bases=("kept.keptjob",),
        ),
        migrations.CreateModel(
            name="HandCursors",
            fields=[],
            options={
                "proxy": True,
                "indexes": [],
                "constraints": [],
            },
            bases=("kept.keptjob",),
        ),
        migrations.CreateModel(
            name="KeyRanges",
            fields=[],
            options={
                "proxy": True,
                "indexes": [],
                "constraints": [],
            },
            bases=("kept.keptjob",),
        ),
        migrations.CreateModel(
            name="NestedLoops",
            fields=[],
            options={
                "proxy": True,
                "indexes": [],
                "constraints": [],
            },
            bases=("kept.keptjob",),
        ),
        migrations.CreateModel(
            name="Sequences",
            fields=[],
            options={
                "proxy": True,
                "indexes": [],
                "constraints": [],
            },
            bases=("kept.keptjob",),
        ),
        migrations.CreateModel(
            name="Waiting",
            fields=[],
            options={
                "proxy": True,
                "indexes": [],
                "constraints": [],
            },
            bases=("kept.keptjob",),
        ),
    ]
