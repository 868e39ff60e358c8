"""The dump: a line of JSON for each row, with its columns as SQL has them and bytes in base64.

No model reads or writes a row on the way, so today's code can't tidy up what 2.0 stored.
"""

import json
import re
from base64 import b64decode, b64encode
from pathlib import Path

from django.core.management import call_command
from django.core.management.color import no_style
from django.db import connection, transaction
from django.db.migrations.loader import MigrationLoader

from tests.release.kept import making as kept

PATH = Path(__file__).with_name("2.0.jsonl")
MIGRATIONS = [("django_continuations", "0002_items_events_and_files"), ("kept", "0001_initial")]
CLOCK_COLUMNS = {"sent_at", "expires_at"}


def models():
    apps = MigrationLoader(connection).project_state(MIGRATIONS).apps
    return [model for model in apps.get_models() if not model._meta.proxy]


def write():
    with PATH.open("w", encoding="ascii") as file, connection.cursor() as cursor:
        for table in sorted(model._meta.db_table for model in models()):
            cursor.execute(f"SELECT * FROM {table} ORDER BY rowid")
            names = [column[0] for column in cursor.description]
            for values in cursor.fetchall():
                row = {name: scrub(name, value) for name, value in zip(names, values, strict=True)}
                print(json.dumps({"table": table, "row": row}), file=file)


def scrub(column, value):
    """Do as for the dump of 1.0, and move the clock readings that 2.0 added into the past too."""
    age = kept.AGE.total_seconds()
    if isinstance(value, bytes):
        return {"base64": b64encode(value).decode()}
    if column in CLOCK_COLUMNS:
        return value - age
    if column == "rate_booking" and value:
        return re.sub(r"\d{10}\.\d+", lambda found: str(float(found[0]) - age), value)
    return kept.scrub(column, value)


def load():
    for app, migration in MIGRATIONS:
        call_command("migrate", app, migration, verbosity=0)
    call_command("migrate", "kept_2", "0001", fake=True, verbosity=0)
    _insert_rows()


@transaction.atomic
def _insert_rows():
    with connection.constraint_checks_disabled(), connection.cursor() as cursor:
        for line in map(json.loads, PATH.read_text(encoding="ascii").splitlines()):
            row = line["row"]
            columns = ", ".join(map(connection.ops.quote_name, row))
            values = [b64decode(v["base64"]) if isinstance(v, dict) else v for v in row.values()]
            places = ", ".join(["%s"] * len(row))
            cursor.execute(f"INSERT INTO {line['table']} ({columns}) VALUES ({places})", values)
        for statement in connection.ops.sequence_reset_sql(no_style(), models()):
            cursor.execute(statement)
