"""A quicker `flush`, which Django runs after every test that commits."""

from django.contrib.contenttypes.models import ContentType
from django.core.management.color import no_style
from django.core.management.commands import flush
from django.db import connections

# Most of a flush goes on filling these again with the same rows.
GENERATED_TABLES = ["auth_permission", "django_content_type"]
generated_rows_by_alias = {}


class Command(flush.Command):
    def handle(self, **options):
        alias = options["database"]
        connection = connections[alias]
        tables = connection.introspection.django_table_names(
            only_existing=True, include_views=False
        )
        is_unchanged = generated_rows(connection, tables) == generated_rows_by_alias.get(alias)
        if is_unchanged and not options.get("reset_sequences", True):
            empty(connection, used_tables(connection, set(tables) - set(GENERATED_TABLES)))
            ContentType.objects.clear_cache()
        else:
            super().handle(**options)
            generated_rows_by_alias[alias] = generated_rows(connection, tables)


def generated_rows(connection, tables):
    return [
        fetch(connection, f"SELECT * FROM {table} ORDER BY id")
        for table in GENERATED_TABLES
        if table in tables
    ]


def used_tables(connection, tables):
    tests = [f"EXISTS (SELECT 1 FROM {connection.ops.quote_name(table)})" for table in tables]
    (has_rows,) = fetch(connection, f"SELECT {', '.join(tests)}")
    return [table for table, is_used in zip(tables, has_rows, strict=True) if is_used]


def empty(connection, tables):
    # PostgreSQL truncates a table only together with those that refer to it, even empty ones.
    cascade = connection.vendor == "postgresql"
    statements = connection.ops.sql_flush(no_style(), tables, allow_cascade=cascade)
    connection.ops.execute_sql_flush(statements)


def fetch(connection, sql):
    with connection.cursor() as cursor:
        cursor.execute(sql)
        return cursor.fetchall()
