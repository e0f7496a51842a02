"""How a typed event is written in the journal, and read back.

It is stored as `[kind, cursor, *arguments]`: its fields in order, less those at the end that have
their defaults. So the kinds, and the order of each event's fields, are the stored format.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from typing import Any, Protocol, TypeVar

from statemachine.interpreter.differences import pack, unpack
from statemachine.interpreter.state import Cursor, ExecutionState
from statemachine.jsontext import Json

StoredEvent = list[Json]


class Event(Protocol):
    @property
    def cursor(self) -> int: ...

    def __iter__(self) -> Iterator[Any]: ...

    def fold(self, state: ExecutionState, cursor: Cursor, now: float) -> str | None:
        """Change the state. Gives its type in the history, or None if it isn't shown there."""


@dataclass(frozen=True, slots=True)
class Form:
    kind: str
    is_signal: bool
    is_packed: bool  # its first argument is written as a difference from what the state holds
    shortest: int  # the stored event's length without the arguments that may be left out
    build: Callable[..., Event]  # from the cursor and the arguments
    lay_out: Callable[[Any], StoredEvent] | None  # for one whose fields aren't its arguments


FORMS: dict[type, Form] = {}
FORMS_BY_KIND: dict[str, Form] = {}

_PACKABLE = frozenset({dict, list, str})  # any other value stands for itself

E = TypeVar("E", bound=type)


def stored_as(kind: str, *, signal: bool = False, packed: bool = False) -> Callable[[E], E]:
    """A class may define `from_stored` and `lay_out`, if it isn't stored field by field."""

    def register(cls: Any) -> Any:
        shortest = 1 + len(cls._fields) - len(cls._field_defaults)
        build, lay_out = getattr(cls, "from_stored", cls), getattr(cls, "lay_out", None)
        FORMS[cls] = FORMS_BY_KIND[kind] = Form(kind, signal, packed, shortest, build, lay_out)
        return cls

    return register


def write(event: Event, state: ExecutionState, cursor: Cursor) -> tuple[StoredEvent, Event]:
    """Its stored form, and itself as that will read. `state` is as it was just before it.

    The second shares the parts that the state already holds, as it would after a restart.
    """
    form = FORMS[type(event)]
    stored = [form.kind, *event] if form.lay_out is None else form.lay_out(event)
    while stored[-1] is None and len(stored) > form.shortest:
        stored.pop()
    if form.is_packed and type(stored[2]) in _PACKABLE:
        packed = stored[2] = pack(stored[2], state, cursor)
        if type(packed) is list and packed[0] != "=":
            return stored, read(stored, state)
    return stored, event


def arguments_of(state: ExecutionState, stored: StoredEvent) -> list[Json]:
    """The event's arguments, unpacked against the state just before it."""
    arguments = stored[2:]
    if FORMS_BY_KIND[stored[0]].is_packed:
        arguments[0] = unpack(arguments[0], state, state.cursors[stored[1]])
    return arguments


def read(stored: StoredEvent, state: ExecutionState) -> Event:
    """`state` is as it was just before it."""
    form = FORMS_BY_KIND[stored[0]]
    if form.is_packed and type(stored[2]) is list:  # any other packed value stands for itself
        return form.build(stored[1], *arguments_of(state, stored))
    return form.build(*stored[1:])
