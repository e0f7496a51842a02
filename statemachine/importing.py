"""Importing the engine quickly, since imports are most of the time to a process's first result."""

import gc
import sys
from importlib import import_module
from types import ModuleType


def import_many(name: str) -> ModuleType:
    """Import a module that brings in hundreds of others, with the garbage collector paused.

    Nearly all that they make lasts as long as the process, yet the collector would look at it in
    each of its generations. An application that manages the collector itself is left alone.
    """
    if name in sys.modules or not gc.isenabled() or gc.get_freeze_count():
        return import_module(name)
    gc.disable()
    try:
        return import_module(name)
    finally:
        gc.freeze()  # together these move every object to the oldest generation, without a look
        gc.unfreeze()
        gc.enable()
