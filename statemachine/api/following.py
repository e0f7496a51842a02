"""Following an execution: its history, merged with what its calls emit.

There are two sequences, each only ever added to: the journal, and the rows of emitted pieces. A
position is how far a follower has got in both, so it can go on from there in any process.

Between any two rows of the journal, the follower gives the pieces of the calls that have begun. A
call's pieces are stored before the event that ends it, and are read after the journal, so none is
missed. Those that come later still, as from a worker that has been replaced, are left out.

A worker that dies can't take its pieces back, so the follower says that itself, when the history
begins another call for the same step. Only where the journal is silent, as in an Express run or
after a rollback, does a stored row say so.
"""

import re
import time
from collections import deque
from collections.abc import AsyncIterator, Callable, Iterator
from dataclasses import fields
from itertools import islice
from typing import NamedTuple

from statemachine import jsontext
from statemachine.api.emitted import Emitted, EmittedDiscarded
from statemachine.api.execution import Execution, HistoryEvent
from statemachine.api.host import EmittedRow, Host
from statemachine.api.position import Position
from statemachine.definition.model import Mode
from statemachine.errors import InvalidArgument
from statemachine.interpreter import history
from statemachine.interpreter.history import Entry
from statemachine.interpreter.state import ROOT, RUNNING, Cursor
from statemachine.jsontext import Json

Followed = HistoryEvent | Emitted | EmittedDiscarded

_POSITION = re.compile(r"[0-9]{1,18}(?:-[0-9]{1,18}){4}")
_JOURNAL_ROWS, _EMITTED_ROWS, _BATCH = 160, 64, 500
_SHORTEST_PAUSE_SECONDS, _LONGEST_PAUSE_SECONDS = 0.02, 0.2


class Mark(NamedTuple):
    """A position, apart from the execution that it is of."""

    event: int = 0  # the last that was given
    owes_discard: int = 0  # 1 between that event and the discard that may follow it
    row: int = 0  # the last row of pieces that was begun
    pieces: int = 0  # how many of that row's were given


def position_of(execution: Execution, mark: Mark) -> str:
    return "-".join(map(str, (execution._id, *mark)))


def parse_position(execution: Execution, position: object) -> Mark:
    if position is None:
        return Mark()
    if not isinstance(position, str) or not _POSITION.fullmatch(position):
        raise InvalidArgument(
            f"the position is {position!r:.80}; give the position of something that follow gave"
        )
    serial, *mark = map(int, position.split("-"))
    if serial != execution._id:
        raise InvalidArgument(f"the position {position} is of another execution than this one")
    return Mark(*mark)


class _Call(NamedTuple):
    id: int
    state_name: str
    place: list[int]
    resource: str


class Follower:
    """One thread at a time may use it. It holds no connection between reads."""

    def __init__(self, host: Host, execution: Execution, after: Mark) -> None:
        self.execution, self._host, self._mark = execution, host, after
        self.is_over = False
        self.pause_seconds = 0.0  # to wait before the next batch
        reader = host.reader
        # Which calls' pieces it may have to discard can only be told from the history's start.
        bookmark = None if after.row else reader.bookmark_before(execution, "entry", after.event)
        start = Position.at(reader.origin(execution), bookmark)
        self.state, self._sequence = start.state, start.sequence
        self._cursors: dict[int, int] = {}  # by call
        self._latest: dict[str, _Call] = {}  # by step, which is the same across attempts
        self._emitting: set[int] = set()  # the calls whose pieces may have been given
        self._rows: deque[EmittedRow] = deque()
        self._next_row, self._may_have_rows = after.row, True
        self._items: Iterator[Followed] | None = None
        for cursor in self.state.cursors.values():
            self._note_call(cursor)
        self._unsaid = self._catch_up(after)

    def batch(self) -> list[Followed]:
        """Some of what is new, without waiting. The last one sets `is_over`."""
        self._items = self._items or self._read_to_the_end()
        items = list(islice(self._items, _BATCH))
        if len(items) == _BATCH:
            self.pause_seconds = 0
            return items
        self._items, longer = None, 0 if items else 1.3 * self.pause_seconds
        self.pause_seconds = min(max(longer, _SHORTEST_PAUSE_SECONDS), _LONGEST_PAUSE_SECONDS)
        return items

    def _read_to_the_end(self) -> Iterator[Followed]:
        # Asked first, so that all which led up to it is then read.
        runner = self._host.runner
        is_last = runner.closed or runner.would_return(self.execution)
        yield from self.read()
        if is_last and self.state.status is RUNNING and not runner.closed:
            # This raises if it has been deleted, which would otherwise pass for its history's end.
            self._host.reader.origin(self.execution)
        self.is_over = is_last

    def read(self) -> Iterator[Followed]:
        """All that is new. `state` keeps pace with it."""
        unsaid, self._unsaid = self._unsaid, []
        yield from map(self._give_event, unsaid)
        reader, execution = self._host.reader, self.execution
        if execution.mode is Mode.EXPRESS:
            if self._mark.event < 2:
                ending, self._may_have_rows = reader.ending(execution), True
                yield from self._give_pieces()
                yield from [self._give_event(ending)] if ending else ()
            return
        while True:
            rows = list(islice(reader.journal(execution, self._sequence), _JOURNAL_ROWS))
            self._may_have_rows = True
            for row in rows:
                yield from self._give_pieces()
                yield from map(self._give_event, self._fold(row))
            yield from self._give_pieces()
            if len(rows) < _JOURNAL_ROWS:
                return

    # The history

    def _catch_up(self, after: Mark) -> list[Entry | _Call]:
        """Fold up to the position. Gives what the last row that it folded has beyond that."""
        reader, execution, state = self._host.reader, self.execution, self.state
        if after.event == 0:
            return [history.first_entry(state.origin)]
        kept, expired_before = reader.emitting_calls(execution) if after.row else (set(), 0.0)
        self._emitting |= kept
        unsaid: list[Entry | _Call] = []
        rows, event = reader.journal(execution, self._sequence), 0
        # A discard may be owed for the position's own event, so that is folded here too.
        while state.history_length < after.event and (row := next(rows, None)):
            for item in self._fold(row):
                if isinstance(item, Entry):
                    event = item.id
                    if item.time < expired_before and event in self._cursors:
                        self._emitting.add(event)  # whether it emitted is no longer known
                is_owed = event == after.event and after.owes_discard and isinstance(item, _Call)
                if event > after.event or is_owed:
                    unsaid.append(item)
        if after.event > (2 if execution.mode is Mode.EXPRESS else state.history_length):
            raise InvalidArgument(f"the position is beyond the history of {execution.name!r}")
        return unsaid

    def _fold(self, row: history.Row) -> Iterator[Entry | _Call]:
        """Its entries, each followed by the call whose pieces it discards, if there is one."""
        self._sequence += 1
        for entry in history.entries_of_row(self.state, row):
            cursor = self.state.cursors.get(entry.cursor_id)
            earlier = self._note_call(cursor) if cursor and call_id_of(cursor) == entry.id else None
            yield entry
            if earlier and earlier.id in self._emitting:
                yield earlier
            elif entry.cursor_id == ROOT and entry.type.endswith("StateExited"):
                self._cursors.clear()  # none of its steps can come again
                self._latest.clear()

    def _note_call(self, cursor: Cursor) -> _Call | None:
        """Gives the call that its step had before this one."""
        if cursor.call is None or (call_id := call_id_of(cursor)) is None:
            return None
        step = jsontext.dumps([cursor.path(), cursor.call.role])
        earlier = self._latest.get(step)
        self._latest[step] = _Call(
            call_id, cursor.state, history.place_of(cursor), cursor.call.name
        )
        self._cursors[call_id] = cursor.id
        return earlier

    def _give_event(self, item: Entry | _Call) -> Followed:
        if isinstance(item, _Call):
            return self._discard(item, self._move(owes_discard=0))
        event = HistoryEvent(item)
        event.position = self._move(event=item.id, owes_discard=1)
        return event

    # The pieces

    def _give_pieces(self) -> Iterator[Followed]:
        """Row by row, up to the first of a call that the history is yet to begin."""
        is_express = self.execution.mode is Mode.EXPRESS
        while row := self._first_row():
            if not is_express and row.call_id > self.state.history_length:
                return
            self._rows.popleft()
            if is_express or self._is_running(row.call_id):
                yield from self._give_row(row)

    def _first_row(self) -> EmittedRow | None:
        if not self._rows and self._may_have_rows:
            self._rows += self._host.reader.emitted(self.execution, self._next_row, _EMITTED_ROWS)
            self._may_have_rows = len(self._rows) == _EMITTED_ROWS
            if self._rows:
                self._next_row = self._rows[-1].id + 1
        return self._rows[0] if self._rows else None

    def _is_running(self, call_id: int) -> bool:
        cursor = self.state.cursors.get(self._cursors.get(call_id, -1))
        return cursor is not None and self.state.status is RUNNING and call_id_of(cursor) == call_id

    def _give_row(self, row: EmittedRow) -> Iterator[Followed]:
        call = _Call(row.call_id, *jsontext.loads(row.source))
        given = self._mark.pieces if row.id == self._mark.row else 0
        if row.pieces is None:
            if not given:
                yield self._discard(call, self._move(owes_discard=0, row=row.id, pieces=1))
            return
        self._emitting.add(call.id)
        for count, data in enumerate(jsontext.loads(row.pieces)[given:], given + 1):
            yield Emitted(
                data=data,
                state_name=call.state_name,
                call=call.id,
                index=row.first_index + count - 1,
                place=list(call.place),
                resource=call.resource,
                position=self._move(owes_discard=0, row=row.id, pieces=count),
            )

    def _discard(self, call: _Call, position: str) -> EmittedDiscarded:
        return EmittedDiscarded(
            state_name=call.state_name,
            call=call.id,
            place=call.place,
            resource=call.resource,
            position=position,
        )

    def _move(self, **changes: int) -> str:
        self._mark = self._mark._replace(**changes)
        return position_of(self.execution, self._mark)


def call_id_of(cursor: Cursor) -> int | None:
    """The id of the event that began its call, while that may be running.

    A queued call goes by the event that put it in its queue, since its start is heard of late.
    """
    if (call := cursor.call) is None or cursor.phase not in ("in_queue", "running"):
        return None
    number = call.number if call.queue is None else call.ticket
    return None if number is None else number + 1


def open_follower(host: Host, name: str, after: object) -> Follower:
    execution = host.reader.get(name)
    return Follower(host, execution, parse_position(execution, after))


def follow(follower: Follower) -> Iterator[Followed]:
    while not follower.is_over:
        time.sleep(follower.pause_seconds)
        yield from follower.batch()


async def follow_async(opening: Callable[[], Follower]) -> AsyncIterator[Followed]:
    import asyncio

    follower = await asyncio.to_thread(opening)
    while not follower.is_over:
        await asyncio.sleep(follower.pause_seconds)
        for item in await asyncio.to_thread(follower.batch):
            yield item


def entry_of(event: HistoryEvent) -> Entry:
    return event._entry


def as_json(item: Followed) -> dict[str, Json]:
    """As the command and the server give it."""
    if not isinstance(item, HistoryEvent):
        return {"type": item.type} | {each.name: getattr(item, each.name) for each in fields(item)}
    return {
        "type": item.type,
        "id": item.id,
        "timestamp": item.timestamp.isoformat(timespec="milliseconds").replace("+00:00", "Z"),
        "state_name": item.state_name,
        "details": item.details,
        "position": item.position,
    }
