"""What the fault run changes inside its workers. The package has no switch for any of it."""

from django.apps import AppConfig
from django.conf import settings

LEASE_SECONDS = 4


class FaultsConfig(AppConfig):
    name = "tests.faults"

    def ready(self):
        hide_link_port()
        if settings.WITHOUT_FENCING:
            remove_fence()


def hide_link_port():
    """Make the workers one fleet, with one leader, though each has its own link to the database."""
    database = settings.DATABASES["default"]
    if port := database.get("PORT"):
        database["PORT"] = ""
        database.setdefault("OPTIONS", {})["port"] = int(port)


def remove_fence():
    """Let an execution save whoever owns its job, and never learn that it was replaced."""
    from django_continuations.execution import store

    unfenced = property(lambda self: f"WHERE id = {self.job.pk}", lambda self, value: None)
    store.ProgressStore._fence = unfenced
    store.ProgressStore.is_replaced = property(lambda self: False, lambda self, value: None)
