from tests.steps.jobs import define

__all__ = ["define"]
