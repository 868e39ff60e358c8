from importlib import import_module
from pkgutil import iter_modules


def import_submodules(package):
    for module in iter_modules(import_module(package).__path__):
        import_module(f"{package}.{module.name}")
