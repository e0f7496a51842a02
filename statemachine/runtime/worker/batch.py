"""Group commit: the steps of all the executions that were ready, written in one transaction.

Nothing is decided here. Each step's row is appended if its execution's fence holds and the tokens
that it relied on are unchanged. Then come the rows that must agree with the journal.
"""

from collections.abc import Iterator, Mapping, Sequence

from statemachine.interpreter.features import features_of
from statemachine.interpreter.moves import call_of
from statemachine.interpreter.queued_calls import QueuedCall
from statemachine.interpreter.state import RUNNING, Call
from statemachine.runtime.worker.owned import OpenToken, OwnedExecution, open_token
from statemachine.runtime.worker.step import Assumed, AssumedCalls, Step
from statemachine.storage.db.transaction import Transaction
from statemachine.storage.executions import executions, journal
from statemachine.storage.mail import links, messages, tokens
from statemachine.storage.queues import awaiting, settings
from statemachine.storage.scheduling import queue

# A step is decided again this often for its queued calls' news, which in a busy queue never stops.
_MOST_SECOND_LOOKS = 3

_NO_CHANGES: Mapping[int, OpenToken | None] = {}
_NO_TICKETS: Mapping[int, int | None] = {}


class Entry:
    """One execution's part of a batch."""

    __slots__ = (
        "defers_start",
        "execution",
        "parks",
        "step",
        "tickets",
        "tokens",
        "unawaited",
        "was_skipped",
    )

    def __init__(self, execution: OwnedExecution) -> None:
        assert execution.step is not None
        self.execution = execution
        self.step: Step = execution.step
        self.parks = self.defers_start = False
        # The calls that the step has taken the outcomes of, or has given up on.
        self.unawaited = execution.unawaited_calls()
        self.tokens: Mapping[int, OpenToken | None] = _NO_CHANGES  # to its rows, by cursor
        self.tickets = _NO_TICKETS  # likewise, of its calls in queues
        self.was_skipped = False  # nothing of it was written, though the batch may have been

    def park(self) -> None:
        self.parks = True

    def defer_start(self) -> None:
        self.defers_start = True

    def find_token_changes(self) -> None:
        known, cursors = self.execution.tokens, self.execution.state.cursors
        touched = dict.fromkeys(self.step.token_cursors or ())
        found = ((key, open_token(cursors.get(key))) for key in touched)
        self.tokens = {key: token for key, token in found if token != known.get(key)}
        if (tickets := self.execution.tickets) or self.execution.program.queues:
            awaited = {
                key: cursors[key].awaited_ticket() if key in cursors else None for key in touched
            }
            self.tickets = {key: new for key, new in awaited.items() if new != tickets.get(key)}

    @property
    def is_calling(self) -> bool:
        return len(self.execution.calls) > len(self.unawaited)

    @property
    def id(self) -> int:
        assert self.execution.id is not None
        return self.execution.id


class Batch:
    def __init__(self, now: float) -> None:
        self.now = now
        self.entries: dict[OwnedExecution, Entry] = {}

    def add(self, execution: OwnedExecution) -> Entry:
        entry = self.entries[execution] = Entry(execution)
        return entry

    def remove(self, execution: OwnedExecution) -> None:
        self.entries.pop(execution, None)

    def take_entries(self) -> Iterator[Entry]:
        """In order, each freed as the next is taken."""
        for execution in list(self.entries):
            yield self.entries.pop(execution)

    def write(self, transaction: Transaction, *, with_other_writes: bool) -> None:
        rows: list[journal.Append] = []
        written: list[Entry] = []
        with_more: list[Entry] = []
        for execution, entry in self.entries.items():
            step = entry.step
            if execution.is_express and step.state.status is RUNNING:
                continue
            if step.assumed and not _tokens_are_as_assumed(transaction, entry.id, step.assumed):
                entry.was_skipped = True
                continue
            if step.assumed_calls and not _calls_are_as_assumed(
                transaction, entry.id, step.assumed_calls
            ):
                entry.was_skipped = True
                continue
            if step.token_cursors:
                entry.find_token_changes()
            if execution.tickets and _drops_unheard_news(transaction, entry):
                entry.was_skipped = True
                continue
            text = step.row()
            if needs_more := _needs_more(entry):
                with_more.append(entry)
            if text or needs_more or with_other_writes:
                sequence = execution.loaded.folded.sequence + 1
                rows.append((sequence, text, entry.id, execution.fence))
                written.append(entry)
        if not rows:
            return
        held = journal.append(transaction, rows, is_last_write=not with_more)
        for entry, (_, text, execution_id, _) in zip(written, rows, strict=True):
            entry.was_skipped = execution_id not in held
            if text and not entry.was_skipped:
                entry.execution.loaded.folded.advance(entry.step.event_count)
        if with_more:
            self._write_more(transaction, [entry for entry in with_more if not entry.was_skipped])

    def _write_more(self, transaction: Transaction, entries: list[Entry]) -> None:
        endings, memories, recovered, parkings, awaited = [], [], [], [], []
        inherited = []
        for entry in entries:
            execution = entry.execution
            state, folded, agent = execution.state, execution.loaded.folded, execution.loaded.agent
            if (memory := entry.step.inherited) is not None and agent is not None:
                inherited.append(executions.Inheritance(entry.id, agent, state.redrives, memory))
            messages.mark_read(transaction, entry.step.messages)
            if state.status is not RUNNING:
                if execution.tokens:
                    tokens.close_all(transaction, entry.id, known=len(execution.tokens))
                    if execution.program.has_children:
                        links.post_for_waits(transaction, entry.id, None)
                if execution.tickets:
                    awaiting.close_all(transaction, entry.id, known=len(execution.tickets))
                if state.origin.is_awaited:
                    awaited.append(entry.id)
                if folded.snapshot_bytes:
                    journal.drop_snapshot(transaction, entry.id)
                stores_changes = agent is not None and execution.program.stores_changes
                endings.append(executions.Ending(entry.id, agent, state, stores_changes))
                continue
            _write_tokens(transaction, entry)
            # A snapshot's bookmark would read the journal, which lacks what is yet to be recorded.
            if memory is None and folded.wants_snapshot(parking=entry.parks):
                journal.save_snapshot(transaction, entry.id, folded)
            if execution.crashes and execution.has_progressed():
                recovered.append(entry.id)
            if entry.parks:
                waiting_on, timer = state.waiting_on(), state.next_timer()
                due_at = timer[0] if waiting_on and timer else self.now
                parkings.append(queue.Parking(entry.id, waiting_on or "worker", due_at))
                if any(cursor.phase == "awaiting" for cursor in state.cursors.values()):
                    memories.append((entry.id, state))
        _write_queued_calls(transaction, [entry for entry in entries if entry.tickets])
        executions.save_memory(transaction, memories)
        queue.clear_crashes(transaction, recovered)
        queue.park(transaction, parkings)
        if any(parking.waiting_on == "worker" for parking in parkings):
            transaction.dialect.notify(transaction)
        links.post(transaction, awaited)
        executions.end(transaction, endings, self.now, inherited)


def _tokens_are_as_assumed(transaction: Transaction, execution_id: int, assumed: Assumed) -> bool:
    """They stay locked, so no answer gets in between this check and the end of their waits."""
    queue.lock(transaction, execution_id)  # the order of locks has the queue row before its tokens
    chosen = None if None in assumed else [token for token in assumed if token is not None]
    found = tokens.lock(transaction, execution_id, chosen)
    seen = [status for statuses in assumed.values() for status in statuses]
    now_as = {status.token: status for status in found}
    return all(now_as.get(status.token) == status for status in seen)


def _calls_are_as_assumed(
    transaction: Transaction, execution_id: int, assumed: AssumedCalls
) -> bool:
    """Only what was before the deadline counts, or a busy queue could keep it from ever firing."""

    def before(calls: Sequence[QueuedCall], ticket: int | None, deadline: float) -> object:
        return [
            (
                call.ticket,
                call.ended_at is not None and call.ended_at < deadline,
                ticket and call.heartbeat_at,
            )
            for call in calls
            if call.started_at < deadline
        ]

    queue.lock(transaction, execution_id)
    return all(
        before(seen, *key)
        == before(awaiting.started(transaction, execution_id, key[0], lock=True), *key)
        for key, seen in assumed.items()
    )


def _drops_unheard_news(transaction: Transaction, entry: Entry) -> bool:
    """Whether the step gives up on a queued call that has started or ended without its knowing.

    The history would then hide a call that was made, and a redrive repeat one that had finished.
    """
    execution, heard = entry.execution, entry.step.heard or {}
    known = execution.tickets
    closing = entry.tickets if execution.state.status is RUNNING else known
    given_up = [known[key] for key in closing if key in known and not heard.get(known[key])]
    if not given_up or execution.setbacks.count >= _MOST_SECOND_LOOKS:
        return False
    queue.lock(transaction, entry.id)
    calls = awaiting.lock(transaction, entry.id, given_up)
    return any(call.ticket not in heard or call.ended_at is not None for call in calls)


def _write_queued_calls(transaction: Transaction, entries: list[Entry]) -> None:
    added: list[awaiting.NewCall] = []
    features: dict[str, list[str]] = {}  # by definition
    for entry in entries:
        execution, state, known = entry.execution, entry.execution.state, entry.execution.tickets
        if state.status is not RUNNING:
            continue
        awaiting.close(transaction, entry.id, [known[key] for key in entry.tickets if key in known])
        for cursor in (state.cursors[key] for key, new in entry.tickets.items() if new is not None):
            if (definition := execution.loaded.definition) not in features:
                features[definition] = features_of(execution.program)
                settings.seed(transaction, execution.program.queues)
            added.append(awaiting.row_for(entry.id, state.origin, cursor, features[definition]))
    awaiting.add(transaction, added)


def _needs_more(entry: Entry) -> bool:
    """Whether anything but its journal row is to be written."""
    execution, step = entry.execution, entry.step
    if execution.state.status is not RUNNING:
        return True
    return bool(
        entry.parks
        or entry.tokens
        or entry.tickets
        or step.messages
        or step.inherited is not None
        or (execution.crashes and execution.has_progressed())
        or execution.loaded.folded.wants_snapshot(parking=False)
    )


def _write_tokens(transaction: Transaction, entry: Entry) -> None:
    state, now = entry.execution.state, entry.step.now
    closed: list[str] = []
    opened: list[tokens.NewToken] = []
    started: list[Call] = []
    for cursor_id, token in entry.tokens.items():
        was = entry.execution.tokens.get(cursor_id)
        if was and token and was.token == token.token:
            started.append(call_of(state.cursors[cursor_id]))
            continue
        if was:
            closed.append(was.token)
        if token:
            cursor = state.cursors[cursor_id]
            opened.append(tokens.row_for(entry.id, state, cursor, call_of(cursor), now))
    tokens.close(transaction, closed)
    if closed and entry.execution.program.has_children:
        links.post_for_waits(transaction, entry.id, closed)
    tokens.add(transaction, opened)
    tokens.start_clocks(transaction, started)
