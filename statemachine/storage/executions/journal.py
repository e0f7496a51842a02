"""Appending to an execution's journal, and folding it from its snapshot into a state."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from itertools import compress

import sqlalchemy as sa

from statemachine import jsontext
from statemachine.interpreter import history, snapshot
from statemachine.interpreter.state import ExecutionState, Origin
from statemachine.storage.db.database import Database
from statemachine.storage.db.failures import Damaged, reading
from statemachine.storage.db.transaction import Transaction
from statemachine.storage.executions import bookmarks, row_forms
from statemachine.storage.schema.tables import journal, queue, snapshots

_PAGE = 500
_FIRST_PAGE = 8  # for a reader that may want only a few events, of rows that may hold thousands

# Of events since the last snapshot. Parking means that a claim is sure to fold them.
_FEWEST_EVENTS, _FEWEST_EVENTS_WHEN_PARKING = 2000, 200
# What writing a snapshot costs, in the time of folding events.
_BYTES_PER_EVENT, _EVENTS_PER_CURSOR = 64, 8

_ROWS = (
    sa.select(journal.c.events)
    .where(
        journal.c.execution_id == sa.bindparam("key"), journal.c.sequence > sa.bindparam("after")
    )
    .order_by(journal.c.sequence)
    .limit(sa.bindparam("most"))
)
_SNAPSHOT = sa.select(snapshots).where(snapshots.c.execution_id == sa.bindparam("key"))

# The statements of every step are text, since compiling and binding them would double their cost.
#
# On PostgreSQL one round trip checks the fences, locks their queue rows and appends. A row that
# another transaction has locked counts as not held, so that a batch never waits for it. The events
# go in binary, which spares the driver escaping each of their quotes.
_POSTGRES_APPEND = f"""
WITH held AS (
    SELECT q.execution_id, r.sequence, r.events
    FROM unnest(%s::bigint[], %s::bigint[], %s::integer[], %b::text[])
        AS r(execution_id, fence, sequence, events)
    JOIN {queue.name} q ON q.execution_id = r.execution_id AND q.fence = r.fence
    FOR UPDATE OF q SKIP LOCKED
), written AS (
    INSERT INTO {journal.name} (execution_id, sequence, events)
    SELECT * FROM held WHERE events IS NOT NULL
)
SELECT execution_id FROM held
"""
_POSTGRES_APPEND_ONE = f"""
INSERT INTO {journal.name} (execution_id, sequence, events)
SELECT execution_id, %s::integer, %s::text FROM {queue.name}
WHERE execution_id = %s::bigint AND fence = %s::bigint FOR UPDATE SKIP LOCKED
"""

_SQLITE_APPEND = f"""
INSERT INTO {journal.name} (execution_id, sequence, events)
SELECT execution_id, ?, ? FROM {queue.name} WHERE execution_id = ? AND fence = ?
"""
_FENCES = sa.select(queue.c.execution_id, queue.c.fence).where(
    queue.c.execution_id.in_(sa.bindparam("ids", expanding=True))
)


# A journal row, to be written only if the execution still has this fence: (sequence, events,
# execution's id, fence), as the statements take them. Without events, only the fence is checked.
Append = tuple[int, str | None, int, int]


@dataclass(slots=True)
class Folded:
    """A state, and the sequence number of the last journal row that is folded into it."""

    state: ExecutionState
    sequence: int = 0
    unsnapshotted: int = 0  # events since the snapshot
    snapshot_bytes: int = 0
    most_cursors: int = 0  # the most that the state was seen to have since the snapshot

    def advance(self, events: int) -> None:
        """Count a row that has been appended, whose events the state already has."""
        self.sequence += 1
        self.unsnapshotted += events

    def wants_snapshot(self, *, parking: bool) -> bool:
        """True once folding the events since the last would cost about as much as writing one."""
        state, cursors = self.state, len(self.state.cursors)
        if cursors > self.most_cursors:
            self.most_cursors = cursors
        least = _FEWEST_EVENTS_WHEN_PARKING if parking else _FEWEST_EVENTS
        if self.unsnapshotted < least:
            return False
        size = max(self.snapshot_bytes, state.memory.size)
        # While a wide Map runs, snapshots are large and far apart. One that is taken as the Map
        # draws to its end is far smaller, and gives the end of the history a bookmark near it.
        if self.most_cursors > 1000 + 32 * cursors and state.history_length >= bookmarks.FIRST_AT:
            return self.unsnapshotted >= least + size // 1024
        return self.unsnapshotted >= least + size // _BYTES_PER_EVENT + _EVENTS_PER_CURSOR * cursors


def _page(
    transaction: Transaction, execution_id: int, after: int, most: int = _PAGE
) -> list[history.Row]:
    found = transaction.peek(_ROWS, {"key": execution_id, "after": after, "most": most})
    try:
        with reading("an execution's journal"):
            stored = (jsontext.loads(events) for (events,) in found)
            return [row_forms.as_decided(transaction, execution_id, row) for row in stored]
    except Damaged:
        if transaction.peek(_ROWS, {"key": execution_id, "after": after, "most": 1}):
            raise
        return []  # it has just been pruned, together with the memory that it began with


def rows(database: Database, execution_id: int, after: int = 0) -> Iterator[history.Row]:
    """The rows after this sequence number. No connection is held between pages of them."""
    most = _FIRST_PAGE
    while page := database.read(lambda t: _page(t, execution_id, after, most)):  # noqa: B023
        yield from page
        if len(page) < most:
            return
        after, most = after + len(page), min(4 * most, _PAGE)


def _rows_within(transaction: Transaction, execution_id: int, after: int) -> Iterator[history.Row]:
    while page := _page(transaction, execution_id, after):
        yield from page
        after += len(page)


def load(
    transaction: Transaction, execution_id: int, origin: Origin, known: Folded | None = None
) -> Folded:
    """The present state. If an earlier one is `known`, that is brought up to date in place."""
    folded = known or Folded(ExecutionState(origin))
    for row in () if known else transaction.peek(_SNAPSHOT, {"key": execution_id}):
        folded.snapshot_bytes = len(row.state)
        if row.format == snapshot.FORMAT:
            with suppress(Damaged), reading("the snapshot"):  # the journal can replace it
                folded.state = snapshot.restore(origin, jsontext.loads(row.state))
                folded.sequence = row.sequence
    while True:
        page = _page(transaction, execution_id, folded.sequence)
        with reading(f"the journal of execution {origin.name!r}"):
            history.fold(folded.state, page)
        folded.sequence += len(page)
        folded.unsnapshotted += sum(map(len, page))
        if len(page) < _PAGE:
            return folded


def append(transaction: Transaction, rows: list[Append], *, is_last_write: bool) -> set[int]:
    """Write the rows whose fences hold, and give those executions' ids.

    `is_last_write` promises that no other write follows, which can spare a BEGIN.
    """
    on_sqlite = transaction.dialect.name == "sqlite"
    if is_last_write and not on_sqlite:
        transaction.forgo_begin()
    if on_sqlite:
        return _append_on_sqlite(transaction, rows)
    sequences, texts, ids, fences = zip(*rows, strict=True)
    if len(rows) == 1 and texts[0] is not None:
        return set(ids) if transaction.run_text(_POSTGRES_APPEND_ONE, rows).rowcount else set()
    # The driver takes several times as long to write an array of numbers.
    numbers = ("{" + ",".join(map(str, each)) + "}" for each in (ids, fences, sequences))
    columns = (*numbers, list(texts))
    return {row[0] for row in transaction.run_text(_POSTGRES_APPEND, [columns])}


def _append_on_sqlite(transaction: Transaction, rows: list[Append]) -> set[int]:
    """Each insert checks its own fence. The fences are read only if that leaves any doubt."""
    _, texts, ids, fences = zip(*rows, strict=True)
    filled = list(compress(rows, texts))
    if filled and transaction.run_text(_SQLITE_APPEND, filled).rowcount == len(rows):
        return set(ids)
    wanted = dict(zip(ids, fences, strict=True))
    found = transaction.rows(_FENCES, {"ids": list(ids)})
    return {execution_id for execution_id, fence in found if fence == wanted[execution_id]}


def append_locked(
    transaction: Transaction, execution_id: int, sequence: int, row: history.Row
) -> None:
    """Append an operator's change. The caller holds the execution's row lock, not its lease."""
    values = {"execution_id": execution_id, "sequence": sequence, "events": jsontext.dumps(row)}
    transaction.run(journal.insert(), values)


def store_whole(transaction: Transaction, execution_id: int, origin: Origin) -> None:
    """Write its rows again as `MemoryStorage: WHOLE` has them. They mean what they did."""
    state = ExecutionState(origin)
    for sequence, row in enumerate(_rows_within(transaction, execution_id, 0), 1):
        history.fold(state, [jsontext.copy(row)])
        if row[1][0] in ("begun", "edited"):
            text = jsontext.dumps(row_forms.for_any_release(row, state))
            this = journal.update().filter_by(execution_id=execution_id, sequence=sequence)
            transaction.run(this.values(events=text))


def save_snapshot(transaction: Transaction, execution_id: int, folded: Folded) -> None:
    text = jsontext.dumps(snapshot.dump(folded.state))
    values = {"sequence": folded.sequence, "format": snapshot.FORMAT, "state": text}
    # Above READ COMMITTED, a DELETE would miss a row that was added after the transaction began.
    insert = transaction.dialect.insert(snapshots)
    replacing = {name: insert.excluded[name] for name in values}
    upsert = insert.on_conflict_do_update(index_elements=["execution_id"], set_=replacing)
    transaction.run(upsert, {"execution_id": execution_id, **values})
    bookmarks.add_if_due(
        transaction,
        execution_id,
        folded.sequence,
        folded.state,
        text,
        folded.unsnapshotted,
        lambda after: _rows_within(transaction, execution_id, after),
    )
    folded.unsnapshotted, folded.snapshot_bytes = 0, len(text)
    folded.most_cursors = len(folded.state.cursors)


def drop_snapshot(transaction: Transaction, execution_id: int) -> None:
    transaction.run(snapshots.delete().where(snapshots.c.execution_id == execution_id))
