"""An operator's changes to an execution: stop, redrive and upgrade.

Each is one transaction under the execution's row lock, from any process, with or without a worker.
An owner learns of it when its fence no longer holds.
"""

from collections.abc import Sequence
from contextlib import suppress
from functools import partial
from itertools import islice

from statemachine.definition import Machine
from statemachine.definition.machine import with_former_features
from statemachine.definition.mocked_form import in_form_of
from statemachine.definition.model import Mode, Program
from statemachine.errors import ExecutionNotFound, InvalidOperation
from statemachine.interpreter.decide import decide
from statemachine.interpreter.decision import Decision
from statemachine.interpreter.features import checks_answers, outlasting_features
from statemachine.interpreter.inbox import keep_starting_memory, stop_signal
from statemachine.interpreter.queued_calls import QueuedCall, starts_of
from statemachine.interpreter.signals import Redriven, Signal, Upgraded
from statemachine.interpreter.state import ROOT, ExecutionState, Status
from statemachine.interpreter.upgrade import upgrade_problems
from statemachine.runtime import map_upgrades
from statemachine.storage import schema, stores
from statemachine.storage.db.failures import Damaged
from statemachine.storage.db.transaction import Row, Transaction
from statemachine.storage.executions import executions, journal
from statemachine.storage.executions.definitions import Definitions
from statemachine.storage.mail import links, tokens
from statemachine.storage.queues import awaiting
from statemachine.storage.scheduling import agents, queue


def find(transaction: Transaction, name: str) -> Row:
    row = executions.by_names(transaction, [name]).get(name)
    if row is None:
        raise ExecutionNotFound(f"no execution is named {name!r} in {transaction.database.label}")
    return row


def _lock(transaction: Transaction, name: str) -> tuple[Row, Row | None]:
    """The execution's row and, if it is running, its queue row, as they are once locked."""
    while True:
        execution_id = find(transaction, name).id
        queued = queue.lock(transaction, execution_id)
        if queued is None:
            executions.lock(transaction, execution_id)
        row = find(transaction, name)
        if row.id == execution_id and (queued is not None) == (row.status == Status.RUNNING):
            return row, queued


def _load(transaction: Transaction, row: Row) -> journal.Folded:
    return journal.load(transaction, row.id, executions.origin_of(row)[0])


def _lock_queued_calls(
    transaction: Transaction, row: Row, state: ExecutionState
) -> list[QueuedCall]:
    return awaiting.lock_all(transaction, row.id) if state.tickets() else []


def check_room(state: ExecutionState, more: int = 0) -> None:
    if state.history_length + more >= state.origin.limits.history_events - 2:
        name = state.origin.name
        raise InvalidOperation(f"execution {name!r} has a full history; start a new one")


def _record(
    transaction: Transaction,
    row: Row,
    folded: journal.Folded,
    program: Program,
    signal: Signal,
    now: float,
    calls: Sequence[QueuedCall] = (),
) -> None:
    """First come the starts of these calls, so that the journal shows all that were made."""
    decision = Decision(program, folded.state, now, partial(stores.read, transaction))
    for start in starts_of(folded.state, calls):
        decide(decision, start, go_on=False)
    decide(decision, signal, go_on=False)  # entering states is left to a worker
    if row.mode == Mode.STANDARD:
        journal.append_locked(transaction, row.id, folded.sequence + 1, [now, *decision.stored])


def stop(
    transaction: Transaction,
    definitions: Definitions,
    name: str,
    now: float,
    error: str | None,
    cause: str | None,
) -> ExecutionState | None:
    """Gives its last state, or None if it had already ended."""
    row, queued = _lock(transaction, name)
    if queued is None:
        return None
    try:
        folded = _load(transaction, row)
        program = definitions.machine(transaction, row.definition)._program
    except Damaged:  # it can still be ended, and its agent's next let in
        stores_changes = False
        origin = executions.origin_of(row)[0]
        folded = journal.Folded(ExecutionState(origin, Status.ABORTED, error=error, cause=cause))
    else:
        stores_changes = row.agent is not None and program.stores_changes
        calls = _lock_queued_calls(transaction, row, folded.state)
        answers = tokens.lock(transaction, row.id, None)
        signal = stop_signal(folded.state, error, cause, answers, calls)
        _record(transaction, row, folded, program, signal, now, calls)
    if not folded.state.root.state:
        keep_starting_memory(folded.state, starting_memory(transaction, row))
    tokens.close_all(transaction, row.id)
    if schema.has_newest_format(transaction):
        awaiting.close_all(transaction, row.id)
        links.post_for_waits(transaction, row.id, None)
        links.post(transaction, [row.id] if folded.state.origin.is_awaited else [])
    journal.drop_snapshot(transaction, row.id)
    had_turn = queued.waiting_on != "agent"
    ending = executions.Ending(row.id, row.agent, folded.state, stores_changes, had_turn)
    executions.end(transaction, [ending], now)
    transaction.dialect.notify(transaction)
    return folded.state


def starting_memory(transaction: Transaction, row: Row) -> dict[str, object]:
    given = agents.memory(transaction, row.agent) if row.agent else executions.origin_of(row)[1]
    return given or {}


def redrive(
    transaction: Transaction, definitions: Definitions, name: str, now: float, dry_run: bool
) -> None:
    row, _ = _lock(transaction, name)
    if row.mode == Mode.EXPRESS:
        raise InvalidOperation(
            f"execution {name!r} is Express, which keeps no steps to go on from; start a new one"
        )
    if row.status in (Status.RUNNING, Status.SUCCEEDED):
        raise InvalidOperation(
            f"execution {name!r} is {row.status}; "
            "only one that is FAILED, ABORTED or TIMED_OUT can be redriven"
        )
    folded = _load(transaction, row)
    check_room(folded.state)
    if not dry_run:
        program = definitions.machine(transaction, row.definition)._program
        _record(transaction, row, folded, program, Redriven(ROOT), now)
        executions.reopen(transaction, row, now)


def reopen_child(transaction: Transaction, definitions: Definitions, name: str, now: float) -> None:
    """For its parent's redrive. One that runs, has succeeded or can't go on stays as it is."""
    row, _ = _lock(transaction, name)
    if row.mode == Mode.STANDARD:
        with suppress(InvalidOperation):
            redrive(transaction, definitions, name, now, dry_run=False)
    elif row.status not in (Status.RUNNING, Status.SUCCEEDED):
        executions.reopen(transaction, row, now)  # with no journal, it runs from the top


def upgrade_child(
    transaction: Transaction, definitions: Definitions, name: str, now: float, machine: Machine
) -> None:
    """An Express run that is under way finishes as it began."""
    row, queued = _lock(transaction, name)
    if row.mode == Mode.STANDARD:
        upgrade(transaction, definitions, name, now, machine, dry_run=False)
    elif queued is None:
        executions.set_definition(transaction, row.id, machine.hash)


def upgrade(
    transaction: Transaction,
    definitions: Definitions,
    name: str,
    now: float,
    machine: Machine,
    dry_run: bool,
) -> None:
    if not dry_run:  # first, since the order of locks has stores before executions
        stores.declare_all(transaction, machine._program.stores)
    row, queued = _lock(transaction, name)
    old = definitions.machine(transaction, row.definition)._program
    machine = in_form_of(old, machine)
    machine = with_former_features(machine, outlasting_features(old, machine._program))
    if row.definition == machine.hash:
        return
    if row.status == Status.SUCCEEDED or row.mode == Mode.EXPRESS:
        what = "has succeeded" if row.status == Status.SUCCEEDED else "is Express"
        raise InvalidOperation(
            f"execution {name!r} {what}, so it can't be upgraded; start a new one"
        )
    folded, new = _load(transaction, row), machine._program
    of_children = map_upgrades.problems_of_children(
        transaction, definitions, row.id, folded.state, machine
    )
    if problems := upgrade_problems(old, new, folded.state) or list(islice(of_children, 5)):
        raise InvalidOperation(f"execution {name!r} can't be upgraded: {'; '.join(problems[:5])}")
    if new.queues:
        schema.require_newest_format(transaction, "queues")
    if checks_answers(new):
        schema.require_newest_format(transaction, "AnswerSchema")
    if row.agent is not None and new.stores_changes:
        schema.require_newest_format(transaction, "MemoryStorage: CHANGES")
    calls, tickets = _lock_queued_calls(transaction, row, folded.state), folded.state.tickets()
    check_room(folded.state, len(calls))
    if dry_run:
        return
    definitions.store(transaction, machine)
    if row.agent is not None and old.stores_changes and not new.stores_changes:
        executions.store_whole(transaction, row)  # a worker of release 0.1.0 may now claim it
    _record(transaction, row, folded, new, Upgraded(ROOT, row.definition, machine.hash), now, calls)
    awaiting.close(
        transaction, row.id, list({*tickets.values()} - {*folded.state.tickets().values()})
    )
    executions.set_definition(transaction, row.id, machine.hash)
    if queued is not None:
        read = partial(stores.read, transaction)
        map_upgrades.move_children(
            transaction, definitions, row.id, folded.state, machine, now, read
        )
        tokens.set_machine_deadline(transaction, row.id, folded.state.deadline)
        queue.redefine(transaction, queued, machine.hash, now)
