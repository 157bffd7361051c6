import gc
from importlib import import_module
from types import ModuleType


def import_without_gc(name: str) -> ModuleType:
    """Import `name` and freeze its objects: an import allocates many and frees almost none."""
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()
        gc.enable()
