"""Durable workflows, written as state machines in Amazon States Language.

`load` gives a `Machine`, and an `Engine` runs it with the functions that `task` and `tool` mark.
These names are the public surface, with those of `tasks`, `testing` and `server`. `Engine` is
imported only when it is asked for. docs/architecture.md says how the packages fit together.
"""

from typing import TYPE_CHECKING, Any

from statemachine.definition import Machine, load, loads
from statemachine.errors import (
    DefinitionError,
    ExecutionAlreadyExists,
    ExecutionFailed,
    ExecutionNotFound,
    InvalidArgument,
    InvalidOperation,
    InvalidToken,
    MissingExtra,
    ReplayMismatch,
    StateMachineError,
    StorageError,
    TaskError,
    TaskTimedOut,
    TokenAlreadyAnswered,
    UnknownResource,
)
from statemachine.importing import import_many
from statemachine.interpreter.state import Status
from statemachine.limits import Limits
from statemachine.tasks.context import Context
from statemachine.tasks.marking import task, tool
from statemachine.telemetry.log_filter import LogFilter

if TYPE_CHECKING:
    from statemachine.engine import Engine
    from statemachine.execution import Emitted, EmittedDiscarded, Execution
else:

    def __getattr__(name: str) -> Any:
        """SQLAlchemy is slow to import, and validating a definition doesn't need it."""
        if name not in ("Engine", "Execution", "Emitted", "EmittedDiscarded"):
            raise AttributeError(f"module 'statemachine' has no attribute {name!r}")
        module = "engine" if name == "Engine" else "execution"
        return getattr(import_many(f"statemachine.{module}"), name)


__all__ = [
    "Context",
    "DefinitionError",
    "Emitted",
    "EmittedDiscarded",
    "Engine",
    "Execution",
    "ExecutionAlreadyExists",
    "ExecutionFailed",
    "ExecutionNotFound",
    "InvalidArgument",
    "InvalidOperation",
    "InvalidToken",
    "Limits",
    "LogFilter",
    "Machine",
    "MissingExtra",
    "ReplayMismatch",
    "StateMachineError",
    "Status",
    "StorageError",
    "TaskError",
    "TaskTimedOut",
    "TokenAlreadyAnswered",
    "UnknownResource",
    "load",
    "loads",
    "task",
    "tool",
]
