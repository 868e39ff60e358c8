"""The dump: a line of JSON for each stored file, and for each row with its columns as SQL has them.

No model reads or writes a row on the way, so today's code can't tidy up what an old release stored.
"""

import json
from pathlib import Path

from django.core.files.base import ContentFile
from django.core.files.storage import default_storage
from django.core.management.color import no_style
from django.db import connection, transaction
from django.db.migrations.loader import MigrationLoader

PATH = Path(__file__).with_name("1.0.jsonl")
MIGRATIONS = [("django_continuations", "0001_initial"), ("kept", "0001_initial")]


def models():
    apps = MigrationLoader(connection).project_state(MIGRATIONS).apps
    return [model for model in apps.get_models() if not model._meta.proxy]


def rows():
    with connection.cursor() as cursor:
        for table in sorted(model._meta.db_table for model in models()):
            cursor.execute(f"SELECT * FROM {table} ORDER BY id")
            columns = [column[0] for column in cursor.description]
            for row in cursor.fetchall():
                yield table, dict(zip(columns, row, strict=True))


@transaction.atomic
def load():
    with connection.constraint_checks_disabled(), connection.cursor() as cursor:
        for line in PATH.read_text(encoding="ascii").splitlines():
            match json.loads(line):
                case {"file": name, "text": text}:
                    default_storage.save(name, ContentFile(text.encode()))
                case {"table": table, "row": row}:
                    columns = ", ".join(map(connection.ops.quote_name, row))
                    values = ", ".join(["%s"] * len(row))
                    insert = f"INSERT INTO {table} ({columns}) VALUES ({values})"
                    cursor.execute(insert, list(row.values()))
        for statement in connection.ops.sequence_reset_sql(no_style(), models()):
            cursor.execute(statement)
