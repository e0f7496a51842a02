"""What a follower is given besides history events."""

from dataclasses import dataclass, field
from typing import Any, ClassVar


@dataclass(frozen=True, kw_only=True)
class Emitted:
    """One piece that a task gave to `ctx.emit`."""

    type: ClassVar[str] = "Emitted"

    data: Any
    state_name: str
    call: int  # the id of the history's event that began the call
    index: int  # how many pieces the call had emitted before it, including any that weren't kept
    place: list[int] = field(repr=False)  # its branch or item in each enclosing state
    resource: str = field(repr=False)
    position: str = field(repr=False)


@dataclass(frozen=True, kw_only=True)
class EmittedDiscarded:
    """A call is being made again, so the pieces that came with this `call` no longer count."""

    type: ClassVar[str] = "EmittedDiscarded"

    state_name: str
    call: int
    place: list[int] = field(repr=False)
    resource: str = field(repr=False)
    position: str = field(repr=False)
