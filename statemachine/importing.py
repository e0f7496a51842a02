"""Importing only what a process uses, since imports are most of the time to its first result.

A package names its seldom-used modules with `defer`. Then `from package import module` gives a
stand-in, which imports the module when one of its attributes is first used. To take a name from
such a module, or to use it at the top level or in an unquoted annotation, still imports it at once.
A test checks that a plain run imports none of them.

The first use may be on any thread, and inside a transaction, where it costs a few milliseconds
once. `work` calls `import_deferred` first, so that a worker which stays never pays that.
Code that Temporal replays uses no deferred module.
"""

import gc
import os
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from functools import cache, partial
from importlib import import_module
from types import ModuleType
from typing import Any

_FORK_WAIT_SECONDS = 10

_own = object.__getattribute__
_deferred: list[str] = []
# Imports aren't made under this lock. Python locks each module, and two orders could deadlock.
_change = threading.Condition()
_under_way: set[object] = set()  # one for each import


def defer(package: str, *modules: str) -> None:
    """For a package's `__init__`. An import replaces the package's stand-in with the module."""
    for module in modules:
        _deferred.append(name := f"{package}.{module}")
        vars(sys.modules[package]).setdefault(module, _StandIn(name))


def import_deferred() -> None:
    for name in _deferred:  # which grows as more packages are imported
        _import(name)


def import_many(name: str) -> ModuleType:
    """Import a module that brings in hundreds of others, with the garbage collector paused.

    Nearly all that they make lasts as long as the process, and the collector would look at it
    in each of its generations. This way it looks once.
    """
    collects = gc.isenabled() and gc.get_threshold()[0] > 0
    if name in sys.modules or not collects:
        return _import(name)
    with _holding_back_forks():
        gc.disable()
        try:
            module = import_module(name)
            gc.collect(1)  # straight to the oldest generation
        finally:
            gc.enable()
    return module


def _import(name: str) -> ModuleType:
    with _holding_back_forks():
        return import_module(name)


class _StandIn:
    """Unlike `importlib.util.LazyLoader` on Python 3.11, it is safe when threads share it."""

    def __init__(self, name: str) -> None:
        object.__setattr__(self, "module", cache(partial(_import, name)))

    def __getattribute__(self, attribute: str) -> Any:
        return getattr(_own(self, "module")(), attribute)

    def __setattr__(self, attribute: str, value: object) -> None:
        setattr(_own(self, "module")(), attribute, value)

    def __delattr__(self, attribute: str) -> None:
        delattr(_own(self, "module")(), attribute)


@contextmanager
def _holding_back_forks() -> Iterator[None]:
    """A child would wait for ever for an import that another thread of its parent had begun."""
    this_import = object()
    with _change:
        _under_way.add(this_import)
    try:
        yield
    finally:
        with _change:
            _under_way.discard(this_import)
            _change.notify_all()


def _before_fork() -> None:
    _change.acquire()
    _change.wait_for(lambda: not _under_way, _FORK_WAIT_SECONDS)


def _in_child() -> None:
    _under_way.clear()
    _change.release()


if hasattr(os, "register_at_fork"):
    os.register_at_fork(
        before=_before_fork, after_in_parent=_change.release, after_in_child=_in_child
    )
