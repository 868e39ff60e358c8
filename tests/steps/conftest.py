from tests.steps.items import item_step
from tests.steps.jobs import define, enqueued, one_step

__all__ = ["define", "enqueued", "item_step", "one_step"]
