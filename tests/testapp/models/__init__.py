"""The tests' models. Every module here is imported at startup, and needs no migration."""

from tests.testapp.discovery import import_submodules
from tests.testapp.models.base import Row, Trace

__all__ = ["Row", "Trace"]

import_submodules(__name__)
