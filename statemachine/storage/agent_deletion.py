"""Erasing an agent: its memory, its executions, and the copies that other rows hold of either.

A child that one of its executions waited for is part of that execution's work, and goes too, unless
it belongs to another agent. It is all one transaction, so a refusal leaves everything as it was.
"""

from collections.abc import Sequence

import sqlalchemy as sa

from statemachine import jsontext
from statemachine.errors import InvalidOperation
from statemachine.interpreter.state import Status
from statemachine.storage import schema
from statemachine.storage.catalog import triggers as trigger_rows
from statemachine.storage.db.transaction import Row, Transaction, chunks
from statemachine.storage.executions import pruning
from statemachine.storage.executions.labels import WORKED_FOR
from statemachine.storage.mail import links as link_rows
from statemachine.storage.scheduling import agents
from statemachine.storage.schema.agent_tables import memory_uses, memory_versions, pruned_turns
from statemachine.storage.schema.child_tables import links
from statemachine.storage.schema.queue_tables import queued_calls
from statemachine.storage.schema.tables import executions, labels
from statemachine.storage.schema.trigger_tables import endings, trigger_sources, triggers

_BRIEF = sa.select(*executions.c["id", "name", "machine", "status", "agent"])
_ERASED_REASON = "the reason was erased with an agent, whose data it might have quoted"


def delete(transaction: Transaction, agent: str) -> None:
    schema.require_newest_format(transaction, "deleting an agent")
    while not _try_to_delete(transaction, agent):
        transaction.close()


def _try_to_delete(transaction: Transaction, agent: str) -> bool:
    """False if it must be rolled back, since its executions changed before they were locked."""
    rows = _erasable(transaction, agent)
    ids = [row.id for row in rows]
    _clear_triggers(transaction, agent, rows)
    link_rows.detach(transaction, ids)
    _refuse_awaited(transaction, agent, [row.id for row in rows if row.agent == agent])
    for some in chunks(ids):
        locking = sa.select(executions.c.id).where(executions.c.id.in_(some))
        transaction.rows(locking.order_by(executions.c.id).with_for_update())
    agents.lock(transaction, agent)
    running = sa.select(executions.c.id).where(executions.c.status == Status.RUNNING.value)
    if not {row.id for row in _own(transaction, agent)} <= {*ids} or any(
        transaction.peek(running.where(executions.c.id.in_(some))) for some in chunks(ids)
    ):
        return False
    for some in chunks(rows):
        some_ids = [row.id for row in some]
        _clear_endings(transaction, endings.c.execution_id.in_(some_ids))
        # A call that outlived its execution keeps its place in its queue, but nothing else.
        of_them = queued_calls.update().where(queued_calls.c.execution_id.in_(some_ids))
        transaction.run(of_them.values(execution_name="", payload=None, outcome=None))
        pruning.remove(transaction, some)
    _clear_endings(transaction, endings.c.agent == agent)
    for table in (memory_uses, memory_versions, pruned_turns):
        transaction.run(table.delete().where(table.c.agent == agent))
    agents.remove(transaction, agent)
    return True


def _own(transaction: Transaction, agent: str) -> list[Row]:
    """Its executions, and the children that outlast those which were pruned."""
    left = sa.select(labels.c.execution_id).filter_by(key=WORKED_FOR, value=agent)
    return [
        row
        for which in (executions.c.agent == agent, executions.c.id.in_(left))
        for row in transaction.peek(_BRIEF.where(which).order_by(executions.c.id))
    ]


def _erasable(transaction: Transaction, agent: str) -> list[Row]:
    """Its executions and their children, by id. Raises if any of them is still needed."""
    level = _own(transaction, agent)
    found = {row.id: row for row in level}
    _refuse_running(agent, level)
    below = _BRIEF.add_columns(links.c.token)
    below = below.join_from(links, executions, executions.c.id == links.c.child_id)
    while level:
        pages = (below.where(links.c.parent_id.in_([r.id for r in some])) for some in chunks(level))
        children = [row for page in pages for row in transaction.peek(page)]
        # Only its link would stop one that is still waited for, whichever agent it has.
        _refuse_running(agent, [row for row in children if row.agent is None or row.token])
        level = [row for row in children if row.agent is None]
        found.update((row.id, row) for row in level)
    return [found[key] for key in sorted(found)]


def _refuse_running(agent: str, rows: Sequence[Row]) -> None:
    for row in rows:
        if row.status == Status.RUNNING:
            whose = "its execution" if row.agent == agent else "its execution's child"
            raise InvalidOperation(
                f"the agent {agent!r} can't be deleted while {whose} {row.name!r} is running; "
                "stop that, or let it end"
            )


def _refuse_awaited(transaction: Transaction, agent: str, ids: list[int]) -> None:
    """The links that still lead to them are those of waits which are still open."""
    linked = _BRIEF.join_from(links, executions, executions.c.id == links.c.child_id)
    for some in chunks(ids):
        for row in transaction.peek(linked.where(links.c.child_id.in_(some))):
            raise InvalidOperation(
                f"the agent {agent!r} can't be deleted yet: the parent of {row.name!r} is still to "
                "be given its result; let a worker run first"
            )


def _clear_triggers(transaction: Transaction, agent: str, rows: Sequence[Row]) -> None:
    """Their last outcomes name its executions, and a failed After's may quote an output."""
    pruned = sa.select(pruned_turns.c.machine).where(pruned_turns.c.agent == agent)
    followers = sa.select(trigger_sources.c.trigger_id).where(
        trigger_sources.c.machine.in_({row.machine for row in rows})
        | trigger_sources.c.machine.in_(pruned)
    )
    query = sa.select(triggers).where((triggers.c.agent == agent) | triggers.c.id.in_(followers))
    for row in transaction.rows(query.order_by(triggers.c.id).with_for_update()):
        outcome = trigger_rows.outcome_of(row)
        if row.agent == agent:
            kept = agent if jsontext.loads(row.declaration).get("Agent") == agent else None
            trigger_rows.change(
                transaction, row.id, agent=kept, last_execution_id=None, last_outcome=None
            )
        elif outcome is not None and outcome.result == "FAILED":
            erased = jsontext.dumps(outcome._replace(reason=_ERASED_REASON))
            trigger_rows.change(transaction, row.id, last_outcome=erased)


def _clear_endings(transaction: Transaction, which: sa.ColumnElement[bool]) -> None:
    """A schedule that is catching up must still be woken by its row, though it reads none of it."""
    catching_up = sa.select(triggers.c.id).where(triggers.c.backlog.is_not(None))
    transaction.run(endings.delete().where(which, endings.c.trigger_id.not_in(catching_up)))
    blank = {"name": "", "origin": "{}", "failure": None, "output": None, "agent": None}
    transaction.run(endings.update().where(which).values(blank))
