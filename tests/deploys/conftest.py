from tests.release.conftest import empty_database
from tests.steps.jobs import define, enqueued, one_step

__all__ = ["define", "empty_database", "enqueued", "one_step"]
