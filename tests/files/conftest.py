from tests.steps.jobs import define, enqueued, one_step

__all__ = ["define", "enqueued", "one_step"]
