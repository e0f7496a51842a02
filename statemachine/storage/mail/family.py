"""Reading the links between parents and children, for people to look at."""

from collections.abc import Collection, Sequence
from typing import Any

import sqlalchemy as sa

from statemachine.storage.db.transaction import Row, Transaction
from statemachine.storage.scheduling.queue import HAS_MAIL, WITH_EXECUTIONS
from statemachine.storage.schema.child_tables import links, map_runs
from statemachine.storage.schema.tables import executions, queue

_WAITING = links.c.token.is_not(None)
_CHILDREN = links.join(executions, executions.c.id == links.c.child_id)


def tree_ids(root_id: int) -> sa.Select[Any]:
    """The execution, the children that it waits for, those that they wait for, and so on."""
    root = sa.select(executions.c.id).where(executions.c.id == root_id)
    tree = root.cte("tree", recursive=True)
    below = sa.select(links.c.child_id).where(links.c.parent_id == tree.c.id, _WAITING)
    return sa.select(tree.union_all(below).c.id)


def _below(root_id: int) -> list[Any]:
    return [queue.c.execution_id.in_(tree_ids(root_id)), queue.c.execution_id != root_id]


def descendants_by_wait(transaction: Transaction, root_id: int) -> dict[str, int]:
    """How many wait on each thing. Once an answer has come, one waits only for a worker."""
    wait = sa.case((HAS_MAIL, "worker"), else_=queue.c.waiting_on).label("wait")
    waits = sa.select(wait).select_from(WITH_EXECUTIONS).where(*_below(root_id)).subquery()
    query = sa.select(waits.c.wait, sa.func.count()).group_by(waits.c.wait)
    return {row[0]: row[1] for row in transaction.peek(query)}


def descendants_waiting(
    transaction: Transaction, root_id: int, waiting_on: str, limit: int
) -> list[str]:
    """Their names, oldest first."""
    query = sa.select(executions.c.name).select_from(WITH_EXECUTIONS)
    query = query.where(*_below(root_id), queue.c.waiting_on == waiting_on)
    return [row.name for row in transaction.peek(query.order_by(executions.c.id).limit(limit))]


def one_of_each_definition(transaction: Transaction, root_id: int, limit: int) -> list[str]:
    """The names of descendants that wait for a worker to take them."""
    query = sa.select(sa.func.min(executions.c.name)).select_from(WITH_EXECUTIONS)
    query = query.where(*_below(root_id), queue.c.waiting_on == "worker", queue.c.owner.is_(None))
    return [row[0] for row in transaction.peek(query.group_by(queue.c.definition).limit(limit))]


def count_awaited(transaction: Transaction, parent_id: int) -> int:
    query = sa.select(sa.func.count()).where(links.c.parent_id == parent_id, _WAITING)
    return int(transaction.peek(query)[0][0])


def waiting_parent(transaction: Transaction, child_id: int) -> str | None:
    query = sa.select(executions.c.name).where(executions.c.id == links.c.parent_id)
    query = query.where(links.c.child_id == child_id, _WAITING)
    return next((row.name for row in transaction.peek(query)), None)


def was_awaited(transaction: Transaction, child_id: int) -> bool:
    return bool(transaction.peek(sa.select(links.c.child_id).where(links.c.child_id == child_id)))


def latest_children(
    transaction: Transaction, parent_id: int, steps: Collection[str]
) -> dict[str, str]:
    """The name of each step's latest child, unless that has been erased."""
    newest = sa.select(sa.func.max(sa.func.abs(links.c.child_id))).group_by(links.c.step)
    newest = newest.where(links.c.parent_id == parent_id, links.c.step.in_(steps))
    query = sa.select(links.c.step, executions.c.name).select_from(_CHILDREN)
    rows = transaction.peek(query.where(links.c.child_id.in_(newest.correlate(None))))
    return {row.step: row.name for row in rows}


def latest_runs(transaction: Transaction, parent_id: int, steps: Collection[str]) -> Sequence[Row]:
    """Of each step's Map."""
    newest = sa.select(sa.func.max(map_runs.c.id)).group_by(map_runs.c.step)
    newest = newest.where(map_runs.c.parent_id == parent_id, map_runs.c.step.in_(steps))
    return transaction.peek(sa.select(map_runs).where(map_runs.c.id.in_(newest.correlate(None))))


def open_run_totals(transaction: Transaction, parent_id: int) -> tuple[int, ...]:
    sums = (sa.func.sum(c) for c in map_runs.c["next_item", "succeeded", "failed"])
    query = sa.select(*sums).where(map_runs.c.parent_id == parent_id, map_runs.c.token.is_not(None))
    return tuple(int(total or 0) for total in transaction.peek(query)[0])


def statuses(transaction: Transaction, map_id: int, before_item: int) -> dict[str, int]:
    query = sa.select(executions.c.status, sa.func.count()).select_from(_CHILDREN)
    query = query.where(links.c.map_id == map_id, links.c.item < before_item)
    return {row[0]: row[1] for row in transaction.peek(query.group_by(executions.c.status))}


def unsuccessful(transaction: Transaction, map_id: int, limit: int) -> Sequence[Row]:
    """The children that ended last. Those that were stopped follow those that failed."""
    query = sa.select(*executions.c["name", "status", "failure"]).select_from(_CHILDREN)
    query = query.where(
        links.c.map_id == map_id, executions.c.status.not_in(["RUNNING", "SUCCEEDED"])
    )
    stopped = executions.c.status == "ABORTED"
    # A Map stops its other children after the one that failed it, however that ended.
    order = sa.case((stopped, executions.c.ended_at), else_=-executions.c.ended_at)
    return transaction.peek(query.order_by(stopped, order).limit(limit))
