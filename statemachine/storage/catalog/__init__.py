"""Machines that are known by name, which the engine and the server share, and activities.

An execution knows its definition only by its hash. A registered *machine* gives one a name. Each
create or update of a machine adds a *revision*, which never changes and is never removed, since
executions refer to it. A *version* is a number given to a revision, and an *alias* divides new
executions among versions. Whoever changes a machine's versions or aliases locks its row first.

These tables are read to start an execution. From then on it needs only its own stored definition.
"""

from statemachine.storage.catalog.names import Target, resolve

__all__ = ["Target", "resolve"]
