"""What the fault run changes inside its workers. The package has no switch for any of it."""

from unittest.mock import patch

from django.apps import AppConfig
from django.conf import settings

LEASE_SECONDS = 2


class FaultsConfig(AppConfig):
    name = "tests.faults"

    def ready(self):
        shorten_lease()
        if settings.WITHOUT_FENCING:
            remove_fence()


def shorten_lease():
    from django_continuations.broker import presence
    from django_continuations.recovery import liveness

    patch.object(liveness, "LEASE_SECONDS", LEASE_SECONDS).start()
    patch.object(presence, "VOUCH_SECONDS", LEASE_SECONDS).start()
    patch.object(presence, "VOUCH_EVERY_SECONDS", LEASE_SECONDS // 2).start()


def remove_fence():
    """Let an execution save whoever owns its job, and never learn that it was replaced."""
    from django_continuations.execution import store

    unfenced = property(lambda self: f"WHERE id = {self.job.pk}", lambda self, value: None)
    store.ProgressStore._fence = unfenced
    store.ProgressStore.is_replaced = property(lambda self: False, lambda self, value: None)
