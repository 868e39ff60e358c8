import pytest
from django.contrib.auth.models import Permission
from django.test import Client

from tests.steps.jobs import define

__all__ = ["define"]


@pytest.fixture
def staff(django_user_model, transactional_db):
    """Return a client that is logged in with these permissions, by codename."""

    def log_in(*codenames, **options):
        name = f"staff{django_user_model.objects.count()}"
        user = django_user_model.objects.create_user(name, is_staff=True)
        user.user_permissions.set([Permission.objects.get(codename=each) for each in codenames])
        client = Client(**options)
        client.force_login(user)
        return client

    return log_in
