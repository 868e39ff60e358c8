from django.apps import AppConfig

from tests.testapp.discovery import import_submodules


class TestappConfig(AppConfig):
    name = "tests.testapp"

    def ready(self):
        import_submodules("tests.testapp.jobs")
