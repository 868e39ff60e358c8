"""An app called "accounts", whose migrations a test writes and runs in its own process."""

import sys
from collections import defaultdict
from io import StringIO
from itertools import count

import pytest
from django.core.management import call_command
from django.core.management.commands.migrate import Command as Migrate
from django.db import connection, connections, migrations, models
from django.db.migrations.executor import MigrationExecutor
from django.db.migrations.recorder import MigrationRecorder

numbers = count()


class Accounts:
    """Its label sorts before this app's, so Django runs its migrations first when it can."""

    def __init__(self, directory, settings, monkeypatch):
        self._package = f"accounts_{next(numbers)}"
        self._directory = directory / self._package / "migrations"
        self._directory.mkdir(parents=True)
        (self._directory / "__init__.py").touch()
        (self._directory.parent / "__init__.py").write_text("")
        (self._directory.parent / "apps.py").write_text(
            "from django.apps import AppConfig\n"
            f"class Config(AppConfig): name, label = {self._package!r}, 'accounts'"
        )
        monkeypatch.syspath_prepend(directory)
        self._monkeypatch = monkeypatch
        self._names = []
        self.modules = Modules(accounts=f"{self._package}.migrations")
        settings.MIGRATION_MODULES = self.modules
        settings.INSTALLED_APPS = ["django_continuations", self._package]
        fields = [
            ("id", models.AutoField(primary_key=True)),
            ("name", models.TextField()),
            ("hits", models.IntegerField(default=0)),
        ]
        self.add(migrations.CreateModel("Person", fields))

    def add(self, *operations, atomic=True, dependencies=()):
        name = f"{len(self._names) + 1:04}"
        before = [("accounts", each) for each in self._names[-1:]]
        options = {"operations": operations, "dependencies": [*before, *dependencies]}
        module = type(sys)(f"{self._package}.migrations.{name}")
        module.Migration = type("Migration", (migrations.Migration,), {**options, "atomic": atomic})
        (self._directory / f"{name}.py").touch()
        self._monkeypatch.setitem(sys.modules, module.__name__, module)
        self._names.append(name)

    def command(self, *args, **options):
        out = StringIO()
        call_command(*args, stdout=out, **options)
        return out.getvalue()

    def migrate(self, *args, **options):
        # Not by name: pytest-django puts a silent command in its place.
        return self.command(Migrate(), *args, skip_checks=True, **options)

    def applied(self, app="accounts"):
        records = MigrationRecorder(connection).migration_qs.filter(app=app).order_by("name")
        return [name[:4] for name in records.values_list("name", flat=True)]

    def people(self):
        state = MigrationExecutor(connection).loader.project_state(("accounts", self.applied()[-1]))
        return state.apps.get_model("accounts", "Person").objects.order_by("id")

    def seed(self, count=5):
        self.migrate("accounts", "0001")
        people = self.people()
        people.bulk_create(people.model(name=f"Person {number}") for number in range(count))

    def hits(self):
        return list(self.people().values_list("hits", flat=True))


class Modules(defaultdict):
    """`MIGRATION_MODULES` in which an app that isn't named has no migrations."""

    def __init__(self, **modules):
        super().__init__(lambda: None, modules)

    def __contains__(self, label):
        return True


@pytest.fixture
def accounts(transactional_db, define, tmp_path, settings, monkeypatch):
    yield Accounts(tmp_path, settings, monkeypatch)
    for each in connections.all(initialized_only=True):
        each.close()
    with connection.cursor() as cursor:
        cursor.execute("DROP TABLE IF EXISTS accounts_person")
    MigrationRecorder(connection).ensure_schema()
    MigrationRecorder(connection).flush()


@pytest.fixture
def fresh(accounts, empty_database):
    """The same, on a database with no tables, and with this app's real migrations."""
    accounts.modules["django_continuations"] = "django_continuations.migrations"
    connection.close()
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(connection.settings_dict, "NAME", empty_database()["default"]["NAME"])
        yield accounts
        connection.close()
