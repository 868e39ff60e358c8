import sys
from importlib.abc import Loader
from importlib.machinery import ModuleSpec
from importlib.util import module_from_spec

import pytest
from django.apps import AppConfig, apps

from django_continuations import registry
from tests.docs.pages import blocks
from tests.docs.services import Crm, Payments, Replicas
from tests.testapp.models import shop as stand_ins


def pytest_configure(config):
    config.addinivalue_line("markers", "examples(page, *headings): the examples that a test runs")


@pytest.fixture
def shop(request, monkeypatch, tmp_path):
    """An installed app `shop`, for one test, made of the examples that the test is marked with."""

    def module(name):
        if name not in sys.modules:
            # Python 3.15 warns when a traceback passes through a module that has no loader.
            monkeypatch.setitem(sys.modules, name, module_from_spec(ModuleSpec(name, Loader())))
            if name != "shop":
                setattr(package, name.removeprefix("shop."), sys.modules[name])
        return sys.modules[name]

    package = module("shop")
    package.__path__ = [str(tmp_path)]
    package.crm, package.payments, package.replicas = Crm(), Payments(), Replicas()
    for name in ("Customer", "Invoice", "Order", "Product", "Tenant"):
        setattr(module("shop.models"), name, getattr(stand_ins, name))
    module("settings").INSTALLED_APPS = ["shop"]

    config = AppConfig("shop", package)
    config.apps, config.models = apps, {}
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(apps.app_configs, "shop", config)
        patch.setitem(apps.all_models, "shop", config.models)
        patch.setattr(registry, "_types", dict(registry._types))
        # The module's marks, then the test's from the top down.
        marks = [*request.node.parent.own_markers, *reversed(request.node.own_markers)]
        for mark in (mark for mark in marks if mark.name == "examples"):
            for block in blocks(*mark.args):
                block.run(vars(module(block.module)))
        yield package
    apps.clear_cache()
