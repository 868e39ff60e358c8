import uuid

import django.db.models.deletion
import django.utils.timezone
from django.db import migrations, models

import django_continuations.models.fields


class Migration(migrations.Migration):
    initial = True

    dependencies = []

    operations = [
        migrations.CreateModel(
            name="BatchJob",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                ("type", models.CharField(max_length=200, verbose_name="type")),
                (
                    "arguments",
                    django_continuations.models.fields.ArgumentsField(
                        default=dict, verbose_name="arguments"
                    ),
                ),
                ("masked_names", django_continuations.models.fields.ValueField(default=list)),
                ("queue_name", models.CharField(max_length=200, verbose_name="queue")),
                ("started_by", models.TextField(blank=True, verbose_name="started by")),
                (
                    "created_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now, verbose_name="created at"
                    ),
                ),
                ("once_key", models.CharField(max_length=64, null=True)),
                ("run_key", models.UUIDField(default=uuid.uuid4)),
                (
                    "status",
                    models.CharField(
                        choices=[
                            ("enqueued", "Enqueued"),
                            ("running", "Running"),
                            ("paused", "Paused"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                            ("succeeded", "Succeeded"),
                        ],
                        default="enqueued",
                        max_length=10,
                        verbose_name="status",
                    ),
                ),
                ("finished_at", models.DateTimeField(null=True, verbose_name="finished at")),
                ("resumptions", models.IntegerField(default=0, verbose_name="resumptions")),
                ("retry_count", models.IntegerField(default=0)),
                ("crash_count", models.IntegerField(default=0)),
                ("steps_done", models.IntegerField(default=0)),
                ("current_step", models.CharField(max_length=200, null=True, verbose_name="step")),
                (
                    "cursor",
                    django_continuations.models.fields.ValueField(null=True, verbose_name="cursor"),
                ),
                ("loop_position", django_continuations.models.fields.ValueField(null=True)),
                (
                    "state",
                    django_continuations.models.fields.ValueField(
                        default=dict, verbose_name="state"
                    ),
                ),
                ("skip_count", models.BigIntegerField(default=0)),
                ("progress_step", models.CharField(blank=True, max_length=200)),
                ("progress_done", models.BigIntegerField(default=0)),
                ("progress_total", models.BigIntegerField(null=True)),
                ("progress_seconds", models.FloatField(default=0.0)),
                (
                    "waiting_for",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("worker", "a worker"),
                            ("time", "its time"),
                            ("retry", "its next try"),
                            ("shares", "its shares"),
                            ("slot", "another job of its type to end"),
                            ("code", "a worker that knows its type"),
                        ],
                        max_length=10,
                        verbose_name="waiting for",
                    ),
                ),
                ("run_after", models.DateTimeField(null=True, verbose_name="run after")),
                ("wake_at", models.FloatField(null=True)),
                ("message_sent_at", models.FloatField(null=True)),
                ("message_key", models.CharField(blank=True, max_length=32)),
                ("execution_token", models.CharField(blank=True, max_length=32)),
                ("heartbeat_at", models.FloatField(null=True)),
                ("presence_run", models.CharField(blank=True, max_length=40)),
                ("runs_inline", models.BooleanField(default=False)),
                ("has_advanced", models.BooleanField(default=False)),
                ("is_repeatable", models.BooleanField(default=True)),
                (
                    "requested_status",
                    models.CharField(
                        blank=True,
                        choices=[
                            ("enqueued", "Enqueued"),
                            ("running", "Running"),
                            ("paused", "Paused"),
                            ("failed", "Failed"),
                            ("cancelled", "Cancelled"),
                            ("succeeded", "Succeeded"),
                        ],
                        max_length=10,
                    ),
                ),
                ("concurrency_slot", models.IntegerField(null=True)),
                ("share_step", models.CharField(blank=True, max_length=200)),
                ("share_index", models.IntegerField(default=0)),
                ("share_count", models.IntegerField(default=1)),
                ("share_plans", django_continuations.models.fields.ValueField(default=dict)),
                (
                    "parent_job",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="share_jobs",
                        to="django_continuations.batchjob",
                        verbose_name="parent",
                    ),
                ),
            ],
            options={
                "verbose_name": "job",
                "verbose_name_plural": "jobs",
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="BatchJobExecution",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                (
                    "started_at",
                    models.DateTimeField(
                        default=django.utils.timezone.now, verbose_name="started at"
                    ),
                ),
                ("hostname", models.CharField(max_length=255, verbose_name="host")),
                ("pid", models.PositiveIntegerField(verbose_name="process")),
                ("worker_name", models.TextField(blank=True, verbose_name="worker")),
                (
                    "job",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="executions",
                        to="django_continuations.batchjob",
                    ),
                ),
            ],
            options={
                "verbose_name": "execution",
                "verbose_name_plural": "executions",
                "ordering": ["id"],
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="BatchJobEvent",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                (
                    "kind",
                    models.CharField(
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
                        ],
                        max_length=20,
                        verbose_name="kind",
                    ),
                ),
                (
                    "created_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="time"),
                ),
                ("step", models.CharField(blank=True, max_length=200, verbose_name="step")),
                ("step_index", models.PositiveIntegerField(default=0)),
                (
                    "cursor",
                    django_continuations.models.fields.ValueField(null=True, verbose_name="cursor"),
                ),
                (
                    "state",
                    django_continuations.models.fields.ValueField(null=True, verbose_name="state"),
                ),
                ("reason", models.CharField(blank=True, max_length=20, verbose_name="reason")),
                ("message", models.TextField(blank=True, verbose_name="message")),
                ("actor", models.TextField(blank=True, verbose_name="by")),
                (
                    "job",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="events",
                        to="django_continuations.batchjob",
                    ),
                ),
                (
                    "execution",
                    models.ForeignKey(
                        null=True,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="events",
                        to="django_continuations.batchjobexecution",
                    ),
                ),
            ],
            options={
                "verbose_name": "event",
                "verbose_name_plural": "events",
                "ordering": ["id"],
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.CreateModel(
            name="BatchJobError",
            fields=[
                ("id", models.BigAutoField(primary_key=True, serialize=False)),
                (
                    "created_at",
                    models.DateTimeField(default=django.utils.timezone.now, verbose_name="time"),
                ),
                ("exception_class", models.TextField(verbose_name="exception")),
                ("message", models.TextField(blank=True, verbose_name="message")),
                ("traceback", models.TextField(blank=True, verbose_name="traceback")),
                ("step", models.CharField(blank=True, max_length=200, verbose_name="step")),
                (
                    "cursor",
                    django_continuations.models.fields.ValueField(null=True, verbose_name="cursor"),
                ),
                (
                    "item",
                    django_continuations.models.fields.ValueField(null=True, verbose_name="item"),
                ),
                (
                    "job",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="errors",
                        to="django_continuations.batchjob",
                    ),
                ),
                (
                    "execution",
                    models.ForeignKey(
                        db_index=False,
                        on_delete=django.db.models.deletion.CASCADE,
                        related_name="errors",
                        to="django_continuations.batchjobexecution",
                    ),
                ),
            ],
            options={
                "verbose_name": "error",
                "verbose_name_plural": "errors",
                "ordering": ["id"],
                "abstract": False,
                "default_permissions": (),
                "base_manager_name": "objects",
            },
        ),
        migrations.AddIndex(
            model_name="batchjob",
            index=models.Index(fields=["status", "id"], name="continuations_job_status"),
        ),
        migrations.AddIndex(
            model_name="batchjob",
            index=models.Index(fields=["type", "id"], name="continuations_job_type"),
        ),
        migrations.AddIndex(
            model_name="batchjob",
            index=models.Index(fields=["wake_at"], name="continuations_job_wake"),
        ),
        migrations.AddIndex(
            model_name="batchjob",
            index=models.Index(
                fields=["queue_name", "message_sent_at"], name="continuations_job_sent"
            ),
        ),
        migrations.AddIndex(
            model_name="batchjob",
            index=models.Index(
                fields=["waiting_for", "type", "id"], name="continuations_job_waiting"
            ),
        ),
        migrations.AddConstraint(
            model_name="batchjob",
            constraint=models.UniqueConstraint(
                fields=("type", "once_key"), name="continuations_once"
            ),
        ),
        migrations.AddConstraint(
            model_name="batchjob",
            constraint=models.UniqueConstraint(
                fields=("type", "concurrency_slot"), name="continuations_slot"
            ),
        ),
        migrations.AddConstraint(
            model_name="batchjob",
            constraint=models.CheckConstraint(
                condition=models.Q(
                    models.Q(
                        ("status", "running"), models.Q(("execution_token", ""), _negated=True)
                    ),
                    models.Q(
                        models.Q(("status", "running"), _negated=True), ("execution_token", "")
                    ),
                    _connector="OR",
                ),
                name="continuations_running_has_owner",
            ),
        ),
        migrations.AddIndex(
            model_name="batchjobexecution",
            index=models.Index(fields=["job", "id"], name="continuations_execution_job"),
        ),
        migrations.AddIndex(
            model_name="batchjobevent",
            index=models.Index(fields=["job", "kind", "id"], name="continuations_event_kind"),
        ),
        migrations.AddIndex(
            model_name="batchjoberror",
            index=models.Index(fields=["job", "id"], name="continuations_error_job"),
        ),
        migrations.AddConstraint(
            model_name="batchjoberror",
            constraint=models.UniqueConstraint(
                fields=("execution",), name="continuations_one_error"
            ),
        ),
    ]
