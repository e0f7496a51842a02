"""Links between parents and the children that they wait for, and the mail about them."""

from collections.abc import Collection, Sequence
from functools import cache
from typing import Any, NamedTuple

import sqlalchemy as sa

from statemachine.storage.db import bulk
from statemachine.storage.db.transaction import Row, Transaction, chunks
from statemachine.storage.scheduling.queue import POSITION_COLUMNS
from statemachine.storage.schema.child_tables import child_mail, links, map_runs
from statemachine.storage.schema.tables import agents, executions, queue, tokens

_WAITING = links.c.token.is_not(None)
_IDS: Any = sa.bindparam("ids", expanding=True)


class Link(NamedTuple):
    child_id: int
    parent_id: int
    step: str | None
    redrives: int
    token: str | None
    reopens: bool = False
    map_id: int | None = None
    item: int | None = None


_ADD = bulk.Insert(links, *Link._fields)
_WAIT_AGAIN = bulk.Update(links, "child_id", "token", "redrives", reopens=True)
_REOPENED = bulk.Update(links, "child_id", reopens=False)
_SETTLE = bulk.Update(links, "child_id", token=None, reopens=False)


def add(transaction: Transaction, new: Sequence[Link]) -> None:
    _ADD.run(transaction, new)


_LATER = links.alias("later")
_WAS_REPLACED = sa.exists().where(
    _LATER.c.parent_id == links.c.parent_id,
    _LATER.c.step == links.c.step,
    sa.func.abs(_LATER.c.child_id) > links.c.child_id,
)
_LATEST_OF_STEP = (
    sa.select(links, *executions.c["name", "agent", "origin"], _WAS_REPLACED.label("was_replaced"))
    .join_from(links, executions, executions.c.id == links.c.child_id)
    .where(links.c.parent_id == sa.bindparam("parent"), links.c.step == sa.bindparam("key"))
    .order_by(links.c.child_id.desc())
    .limit(1)
    .with_for_update(of=links)
)


_STEPS = sa.select(links.c.step).where(
    links.c.parent_id == sa.bindparam("parent"),
    links.c.step.in_(sa.bindparam("keys", expanding=True)),
)


def steps_with_children(transaction: Transaction, parent_id: int, steps: list[str]) -> set[str]:
    """Those of these steps that have waited for a child before, even one that is gone.

    Only the parent adds to them.
    """
    pages = (transaction.peek(_STEPS, {"parent": parent_id, "keys": s}) for s in chunks(steps))
    return {row.step for rows in pages for row in rows}


def latest_of_step(transaction: Transaction, parent_id: int, step: str) -> Row | None:
    """Of the children that still exist. It `was_replaced` if the step had a later one.

    It stays locked, so that its child can't be deleted with its agent while it is taken up.
    """
    return next(iter(transaction.rows(_LATEST_OF_STEP, {"parent": parent_id, "key": step})), None)


def wait_again(transaction: Transaction, child_ids: list[int], token: str, redrives: int) -> None:
    """The children are to go on from where they failed, for another wait of their parent's."""
    _WAIT_AGAIN.run(transaction, [(child_id, token, redrives) for child_id in child_ids])
    post(transaction, child_ids)


def mark_reopened(transaction: Transaction, child_id: int) -> None:
    _REOPENED.run(transaction, [(child_id,)])


def settle(transaction: Transaction, child_ids: Collection[int]) -> None:
    """Nothing waits for these children any more."""
    _SETTLE.run(transaction, [(child_id,) for child_id in child_ids])


def detach(transaction: Transaction, child_ids: Sequence[int]) -> None:
    """Before these children are erased. The links that nothing waits on then lead to no execution.

    They stay, since a step that forgot its child would give the next one the same tokens. The key
    changes so that a `latest_of_step` which is waiting for the row's lock no longer finds it.
    """
    for some in chunks(child_ids):
        settled = links.update().where(links.c.child_id.in_(some), ~_WAITING)
        transaction.run(settled.values(child_id=-links.c.child_id))


def _is_open() -> Any:
    """Whether the link's wait can still take an answer."""
    return sa.exists().where(
        tokens.c.token == links.c.token, tokens.c.awaited == sa.true(), tokens.c.digest.is_(None)
    )


_THESE = links.c.child_id.in_(_IDS)
_LOCK = sa.select(links.c.child_id).where(_THESE).with_for_update(skip_locked=True)
_WITH_CHILDREN = (
    sa.select(links, *executions.c["name", "status", "definition", "ended_at", "failure"])
    .join_from(links, executions, executions.c.id == links.c.child_id)
    .where(_THESE)
)
_OWNERS = sa.select(*links.c["child_id", "map_id"]).where(_THESE, _WAITING)
_AWAITED = sa.select(*links.c["parent_id", "child_id"]).where(_WAITING, links.c.parent_id.in_(_IDS))


def lock(transaction: Transaction, child_ids: list[int]) -> dict[int, Row]:
    """The links, each with how its child stands. Those that others have locked are left out."""
    locked = [row.child_id for row in transaction.rows(_LOCK, {"ids": child_ids})]
    # Apart, since a statement that locks gives the link as it is now, but its child as it was.
    return {row.child_id: row for row in transaction.peek(_WITH_CHILDREN, {"ids": locked})}


def owners_of(transaction: Transaction, child_ids: list[int]) -> dict[int, int | None]:
    """The Map of each of these children, or None. One that nothing waits for is left out."""
    return {row.child_id: row.map_id for row in transaction.peek(_OWNERS, {"ids": child_ids})}


def awaited_children(transaction: Transaction, parent_ids: list[int]) -> dict[int, list[int]]:
    found: dict[int, list[int]] = {}
    for some in chunks(parent_ids):
        for parent_id, child_id in transaction.peek(_AWAITED, {"ids": some}):
            found.setdefault(parent_id, []).append(child_id)
    return found


_BELOW = links.alias("below")
_IS_PARENT = (
    sa.select(_BELOW.c.parent_id)
    .where(_BELOW.c.parent_id == links.c.child_id, _BELOW.c.token.is_not(None))
    .limit(1)
    .scalar_subquery()
    .is_not(None)
)
_CHILDREN = _AWAITED.add_columns(*POSITION_COLUMNS, _IS_PARENT.label("is_parent")).outerjoin_from(
    links, queue, queue.c.execution_id == links.c.child_id
)


def positions_below(transaction: Transaction, parent_ids: list[int]) -> list[Row]:
    """The children that these wait for, as in `queue.positions`, and whether each `is_parent`.

    One that has ended has no `execution_id`.
    """
    return [
        row for some in chunks(parent_ids) for row in transaction.peek(_CHILDREN, {"ids": some})
    ]


def waiting_for(transaction: Transaction, ids: list[int]) -> set[int]:
    """The parents of these executions, and the awaited children in line behind them for a turn."""
    parents = sa.select(links.c.parent_id).where(_WAITING, links.c.child_id.in_(ids))
    turns = sa.select(executions.c.agent).where(executions.c.id.in_(ids))
    behind = (
        sa.select(queue.c.execution_id)
        .join_from(queue, links, links.c.child_id == queue.c.execution_id)
        .join(agents, agents.c.name == queue.c.agent)
        .where(_WAITING, agents.c.name.in_(turns), agents.c.current_id.in_(ids))
    )
    # One that is yet to be reopened isn't in line, but will join it with no further check.
    held = sa.select(agents.c.name).where(agents.c.name.in_(turns), agents.c.current_id.in_(ids))
    joining = (
        sa.select(links.c.child_id)
        .join_from(links, executions, executions.c.id == links.c.child_id)
        .where(links.c.child_id.in_(sa.select(child_mail.c.child_id)), _WAITING, links.c.reopens)
        .where(executions.c.agent.in_(held), executions.c.status != "SUCCEEDED")
    )
    return {row[0] for query in (parents, joining, behind) for row in transaction.peek(query)}


# Mail

_POST = bulk.Insert(child_mail, "child_id", "map_id")
_REMOVE = bulk.Delete(child_mail, "id")
_PAGE = (
    sa.select(child_mail)
    .where(child_mail.c.id > sa.bindparam("after"))
    .order_by(child_mail.c.id)
    .limit(sa.bindparam("limit"))
)


def post(
    transaction: Transaction, child_ids: Collection[int] = (), map_ids: Collection[int] = ()
) -> None:
    rows = [*((each, None) for each in child_ids), *((None, each) for each in map_ids)]
    if rows:
        _POST.run(transaction, rows)
        transaction.dialect.notify(transaction)


@cache
def _post_for_waits(*, of_all: bool) -> list[Any]:
    statements = []
    for table, key, column in ((links, "child_id", "child_id"), (map_runs, "id", "map_id")):
        these = table.c.token.in_(sa.bindparam("tokens", expanding=True))
        found = sa.select(table.c[key]).where(
            table.c.parent_id == sa.bindparam("parent"),
            table.c.token.is_not(None) if of_all else these,
        )
        insert = child_mail.insert().from_select([column], found)
        statements.append(insert.returning(child_mail.c.id))
    return statements


def post_for_waits(transaction: Transaction, parent_id: int, these: list[str] | None) -> None:
    """About the children of these waits of the parent's, or of all, as when those have ended."""
    for which in [{}] if these is None else ({"tokens": some} for some in chunks(these)):
        for insert in _post_for_waits(of_all=these is None):
            if transaction.rows(insert, {"parent": parent_id, **which}):
                transaction.dialect.notify(transaction)


def mail_after(transaction: Transaction, after: int, limit: int) -> Sequence[Row]:
    return transaction.peek(_PAGE, {"after": after, "limit": limit})


def without_mail(transaction: Transaction, child_ids: list[int]) -> list[int]:
    query = sa.select(child_mail.c.child_id)
    named = {
        row.child_id
        for some in chunks(child_ids)
        for row in transaction.peek(query.where(child_mail.c.child_id.in_(some)))
    }
    return [child_id for child_id in child_ids if child_id not in named]


def remove_mail(transaction: Transaction, ids: Collection[int]) -> None:
    _REMOVE.run(transaction, [(mail_id,) for mail_id in ids])


_NEXT_WAITING = sa.select(links.c.child_id).where(
    _WAITING, links.c.child_id > sa.bindparam("after")
)
_LAST_OF_PAGE = _NEXT_WAITING.order_by(links.c.child_id).offset(sa.bindparam("skipped")).limit(1)
_OVERLOOKED = _NEXT_WAITING.where(
    ~sa.exists().where(queue.c.execution_id == links.c.child_id) | ~_is_open()
)
_OVERLOOKED_UP_TO = _OVERLOOKED.where(links.c.child_id <= sa.bindparam("last"))


def overlooked(transaction: Transaction, after: int, limit: int) -> tuple[list[int], int]:
    """Of the next waiting links, the children that have ended or whose wait has.

    Also gives the id to go on after, which is 0 at the end.
    """
    last = transaction.peek(_LAST_OF_PAGE, {"after": after, "skipped": limit - 1})
    if last:
        found = transaction.peek(_OVERLOOKED_UP_TO, {"after": after, "last": last[0][0]})
    else:
        found = transaction.peek(_OVERLOOKED, {"after": after})
    return [row.child_id for row in found], last[0][0] if last else 0
