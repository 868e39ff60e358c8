import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import django_continuations.models.fields


class Migration(migrations.Migration):
    dependencies = [
        ("django_continuations", "0001_initial"),
    ]

    operations = [
        migrations.CreateModel(
            name="EventDeadline",
            fields=[
                ("place", models.CharField(max_length=64, primary_key=True, serialize=False)),
                ("expires_at", models.FloatField()),
            ],
            options={
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="FileChunk",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("path", models.CharField(max_length=255)),
                ("start", models.BigIntegerField()),
                ("data", models.BinaryField()),
                ("created_at", models.DateTimeField(default=django.utils.timezone.now)),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="FormSubmission",
            fields=[
                ("key", models.CharField(max_length=32, primary_key=True, serialize=False)),
                ("values_digest", models.CharField(max_length=64)),
                ("location", models.TextField(blank=True)),
                (
                    "created_at",
                    models.DateTimeField(db_index=True, default=django.utils.timezone.now),
                ),
            ],
            options={
                "default_permissions": (),
            },
        ),
        migrations.CreateModel(
            name="Heartbeat",
            fields=[
                (
                    "job",
                    models.OneToOneField(
                        db_constraint=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        primary_key=True,
                        related_name="continuation_heartbeat",
                        serialize=False,
                        to="django_continuations.batchjob",
                    ),
                ),
                ("sent_at", models.FloatField()),
                ("presence_run", models.CharField(blank=True, max_length=40)),
            ],
            options={
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="LogLine",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                (
                    "created_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="time"),
                ),
                ("level", models.SmallIntegerField(verbose_name="level")),
                ("step", models.CharField(max_length=200, verbose_name="step")),
                (
                    "item",
                    django_continuations.models.fields.ValueField(null=True, verbose_name="item"),
                ),
                ("message", models.TextField(verbose_name="message")),
            ],
            options={
                "ordering": ["id"],
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="OutputFile",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=255)),
                ("name_digest", models.CharField(max_length=32)),
                ("storage_name", models.TextField()),
                ("first_step_index", models.IntegerField()),
                ("last_step_index", models.IntegerField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="OutputPart",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("name", models.CharField(max_length=255)),
                ("name_digest", models.CharField(max_length=32)),
                ("columns", django_continuations.models.fields.ValueField(null=True)),
                ("data", models.BinaryField()),
                ("step_index", models.IntegerField()),
                ("loop_index", models.IntegerField()),
                ("share_index", models.IntegerField()),
                ("item_index", models.BigIntegerField()),
            ],
            options={
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="SentEvent",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("name_key", models.CharField(max_length=64)),
                ("value", django_continuations.models.fields.ValueField(null=True)),
                ("sent_at", models.FloatField()),
                ("taken_by", models.CharField(blank=True, max_length=64)),
            ],
            options={
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.AddField(
            model_name="batchjob",
            name="awaited_event_names",
            field=django_continuations.models.fields.ValueField(null=True),
        ),
        migrations.AddField(
            model_name="batchjob",
            name="dry_run_report",
            field=django_continuations.models.fields.ValueField(null=True),
        ),
        migrations.AddField(
            model_name="batchjob",
            name="duty_cycle",
            field=models.FloatField(null=True),
        ),
        migrations.AddField(
            model_name="batchjob",
            name="format_version",
            field=models.SmallIntegerField(db_default=1, default=1),
        ),
        migrations.AddField(
            model_name="batchjob",
            name="joining_step_index",
            field=models.IntegerField(null=True),
        ),
        migrations.AddField(
            model_name="batchjob",
            name="no_progress_since",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="batchjob",
            name="owner_key",
            field=models.CharField(max_length=255, null=True),
        ),
        migrations.AddField(
            model_name="batchjob",
            name="parent_call_key",
            field=models.CharField(max_length=36, null=True),
        ),
        migrations.AddField(
            model_name="batchjob",
            name="parent_step_index",
            field=models.IntegerField(null=True),
        ),
        migrations.AddField(
            model_name="batchjob",
            name="parent_step_name",
            field=models.CharField(max_length=200, null=True),
        ),
        migrations.AddField(
            model_name="batchjob",
            name="progress_is_estimate",
            field=models.BooleanField(null=True),
        ),
        migrations.AddField(
            model_name="batchjob",
            name="rate_booking",
            field=django_continuations.models.fields.ValueField(null=True),
        ),
        migrations.AddField(
            model_name="batchjob",
            name="saved_counts",
            field=django_continuations.models.fields.ValueField(null=True),
        ),
        migrations.AddField(
            model_name="batchjob",
            name="slot_group",
            field=models.CharField(max_length=64, null=True),
        ),
        migrations.AddField(
            model_name="batchjob",
            name="wait_began_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AddField(
            model_name="batchjob",
            name="wake_is_pending",
            field=models.BooleanField(null=True),
        ),
        migrations.AddField(
            model_name="batchjobevent",
            name="last_heartbeat_at",
            field=models.DateTimeField(null=True),
        ),
        migrations.AlterField(
            model_name="batchjob",
            name="waiting_for",
            field=models.CharField(
                blank=True,
                choices=[
                    ("worker", "a worker"),
                    ("time", "its time"),
                    ("retry", "its next try"),
                    ("shares", "its shares"),
                    ("children", "its child jobs"),
                    ("event", "an event"),
                    ("slot", "another job of its type to end"),
                    ("code", "a worker that knows its type"),
                ],
                max_length=10,
                verbose_name="waiting for",
            ),
        ),
        migrations.AlterField(
            model_name="batchjobevent",
            name="kind",
            field=models.CharField(
                choices=[
                    ("step_started", "Step started"),
                    ("step_resumed", "Step resumed"),
                    ("step_completed", "Step completed"),
                    ("item_skipped", "Item skipped"),
                    ("succeeded", "Succeeded"),
                    ("interrupted", "Interrupted"),
                    ("failed", "Failed"),
                    ("lost", "Lost"),
                    ("paused", "Paused"),
                    ("resumed", "Resumed"),
                    ("cancelled", "Cancelled"),
                    ("restarted", "Restarted"),
                    ("event_sent", "Event sent"),
                    ("woken", "Woken"),
                    ("throttled", "Throttled"),
                ],
                max_length=20,
                verbose_name="kind",
            ),
        ),
        migrations.AddIndex(
            model_name="batchjob",
            index=models.Index(
                fields=["slot_group", "waiting_for", "id"], name="continuations_job_line"
            ),
        ),
        migrations.AddIndex(
            model_name="batchjob",
            index=models.Index(fields=["status", "parent_job"], name="continuations_job_family"),
        ),
        migrations.AddIndex(
            model_name="batchjob",
            index=models.Index(fields=["parent_call_key"], name="continuations_job_call"),
        ),
        migrations.AddIndex(
            model_name="batchjob",
            index=models.Index(fields=["owner_key", "id"], name="continuations_job_owner"),
        ),
        migrations.AddIndex(
            model_name="batchjob",
            index=models.Index(fields=["no_progress_since"], name="continuations_job_idle"),
        ),
        migrations.AddIndex(
            model_name="batchjob",
            index=models.Index(fields=["created_at", "id"], name="continuations_job_created"),
        ),
        migrations.AddConstraint(
            model_name="batchjob",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    ("format_version", 1),
                    ("execution_token", ""),
                    ("execution_token__startswith", "x"),
                    _connector="OR",
                ),
                name="continuations_needs_newer_worker",
            ),
        ),
        migrations.AddField(
            model_name="eventdeadline",
            name="job",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="django_continuations.batchjob",
            ),
        ),
        migrations.AddConstraint(
            model_name="filechunk",
            constraint=models.UniqueConstraint(
                fields=("path", "start"), name="continuations_chunk"
            ),
        ),
        migrations.AddField(
            model_name="logline",
            name="job",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="django_continuations.batchjob",
            ),
        ),
        migrations.AddField(
            model_name="outputfile",
            name="job",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="django_continuations.batchjob",
            ),
        ),
        migrations.AddField(
            model_name="outputpart",
            name="job",
            field=models.ForeignKey(
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="django_continuations.batchjob",
            ),
        ),
        migrations.AddField(
            model_name="sentevent",
            name="job",
            field=models.ForeignKey(
                db_index=False,
                on_delete=django.db.models.deletion.CASCADE,
                related_name="+",
                to="django_continuations.batchjob",
            ),
        ),
        migrations.AddIndex(
            model_name="logline",
            index=models.Index(fields=["job", "id"], name="continuations_log_job"),
        ),
        migrations.AddIndex(
            model_name="sentevent",
            index=models.Index(
                fields=["job", "name_key", "taken_by", "id"], name="continuations_inbox"
            ),
        ),
    ]
