"""The `execution:*` resources, and a Map's start. Each commits with its step, so exactly once."""

from collections.abc import Sequence
from dataclasses import replace
from typing import NamedTuple

import sqlalchemy as sa

from statemachine import jsontext
from statemachine.arguments import check_name, event_name
from statemachine.definition import Machine, processor_of, renamed, with_aws_children
from statemachine.definition.aws_form import aws_form
from statemachine.definition.resources import MAP_CHILDREN, is_offered, reachable_tasks
from statemachine.errors import InvalidArgument
from statemachine.interpreter.decision import child_name, step_key
from statemachine.interpreter.inbox import Finished
from statemachine.interpreter.signals import Returned
from statemachine.interpreter.state import AWS, Call, Origin
from statemachine.jsontext import Json
from statemachine.runtime.aws_activities import withhold_absent_activities
from statemachine.runtime.calls.call import CallRequest
from statemachine.runtime.calls.outcomes import failed
from statemachine.runtime.children import rules
from statemachine.runtime.children.endings import REFUSED
from statemachine.runtime.starting import Named, Start, StartRequest
from statemachine.storage import stores
from statemachine.storage.catalog.names import Target, resolve
from statemachine.storage.db.transaction import Row, Transaction
from statemachine.storage.executions import executions
from statemachine.storage.executions.definitions import Definitions
from statemachine.storage.executions.executions import NewExecution
from statemachine.storage.mail import links, map_runs, messages
from statemachine.storage.mail.links import Link
from statemachine.storage.mail.map_runs import MapRun
from statemachine.storage.scheduling import agents
from statemachine.storage.schema import version_table
from statemachine.tasks.registry import Registry


class Parent(NamedTuple):
    id: int
    definition: str
    definitions: Definitions
    registry: Registry


def perform(transaction: Transaction, call: CallRequest, parent: Parent) -> Finished:
    now = call.services.clock.now()
    try:
        if call.name != MAP_CHILDREN:
            rules.check_payload(call.name, call.payload)
        if call.name == MAP_CHILDREN:
            result = _start_map(transaction, call, parent, now)
        elif call.name == "send":
            name, event = check_name("Name", call.payload["Name"]), call.payload["Event"]
            payload = call.payload.get("Payload", {})
            messages.send(transaction, name, event_name(event), payload, None, now)
            result = {}
        else:
            result = {"Name": _start_children(transaction, [call], parent, now)[0]}
    except InvalidArgument as refusal:
        return failed(call, REFUSED, f"execution:{call.name}: {refusal}")
    return Finished(Returned(call.cursor, call.number, result), now)


def can_share_commit(call: Call) -> bool:
    """Not with an agent, whose lock would be held while the others take theirs."""
    is_ours = call.kind != "store" and call.role != AWS and call.name != MAP_CHILDREN
    return is_ours and isinstance(call.payload, dict) and "Agent" not in call.payload


def perform_together(
    transaction: Transaction, calls: Sequence[CallRequest], parent: Parent
) -> list[Finished] | None:
    """For calls of one resource. None if any is refused, and then nothing may be committed."""
    if calls[0].name == "send":
        sent = [perform(transaction, call, parent) for call in calls]
        return sent if all(isinstance(each.outcome, Returned) for each in sent) else None
    now = calls[0].services.clock.now()
    try:
        for call in calls:
            rules.check_payload(call.name, call.payload)
        names = _start_children(transaction, calls, parent, now)
    except InvalidArgument:
        return None
    return [
        Finished(Returned(call.cursor, call.number, {"Name": name}), now)
        for call, name in zip(calls, names, strict=True)
    ]


def as_child(new: StartRequest, parent: Origin, key_seed: str, *, is_first: bool) -> NewExecution:
    """A parent that shares its keys with an earlier one shares its steps too.

    So its first child may not be the step's first, and two executions must never have one seed.
    """
    is_first = is_first and "key_seed" not in (parent.lineage or {})
    return NewExecution(*rules.with_keys(new, key_seed, is_first=is_first))


def is_redrive_of(call: CallRequest, link: Row) -> bool:
    """A Retry of the Parallel or Map around the step gives it a new cursor, and other input."""
    is_same_visit = jsontext.loads(link.origin)["lineage"].get("cursor") == call.cursor
    return bool(link.redrives < call.redrives and is_same_visit and not link.was_replaced)


class _Child(NamedTuple):
    new: NewExecution
    step: str
    call: CallRequest


def _start_children(
    transaction: Transaction, calls: Sequence[CallRequest], parent: Parent, now: float
) -> list[str]:
    """Gives their names."""
    steps = [step_key(call.origin, call.path) for call in calls]
    awaiting = [step for step, call in zip(steps, calls, strict=True) if call.token]
    repeated = links.steps_with_children(transaction, parent.id, awaiting)
    machines: dict[str, Named] = {}
    names: list[str] = []
    children: list[_Child] = []
    for call, step in zip(calls, steps, strict=True):
        payload, origin, token = call.payload, call.origin, call.token
        named = payload.get("Name") is not None
        name = check_name("Name", payload["Name"]) if named else child_name(origin, call.number)
        earlier = links.latest_of_step(transaction, parent.id, step) if step in repeated else None
        if token and earlier and (earlier.name == name or is_redrive_of(call, earlier)):
            _refuse_cycle(transaction, parent.id, earlier.agent)
            links.wait_again(transaction, [earlier.child_id], token, call.redrives)
            names.append(earlier.name)
            continue
        lineage = rules.lineage_of(origin, call.path, call.cursor, is_awaited=bool(token))
        mode, agent, limits = payload.get("Mode"), payload.get("Agent"), origin.limits
        target = _registered(transaction, parent, payload["Machine"], origin, machines)
        start = Start(
            target, mode, None, agent, limits, parent.registry, now, priority=origin.priority
        )
        request = start.request_of_child(payload.get("Input", {}), name, origin, lineage)
        if all(child.new.machine is not request.machine for child in children):
            prepare(transaction, parent, request.machine)
        if token:
            _refuse_cycle(transaction, parent.id, agent)
            new = as_child(request, origin, step, is_first=step not in repeated)
        else:
            new = NewExecution(*request)
        children.append(_Child(new, step, call))
        names.append(name)
    if children:
        _create(transaction, children, parent.id)
    return names


def _create(transaction: Transaction, children: list[_Child], parent_id: int) -> None:
    ids, added = executions.create(transaction, [child.new for child in children])[0], []
    for new, step, call in children:
        name = new.origin.name
        if (child_id := ids.pop(name, None)) is None:  # a sibling may have taken it just now
            holder = executions.origin_of(executions.by_names(transaction, [name])[name])[0]
            if call.token or (holder.lineage or {}).get("step") != new.origin.lineage["step"]:
                raise rules.name_taken(name)
        elif call.token:
            added.append(Link(child_id, parent_id, step, call.redrives, call.token))
    links.add(transaction, added)


def _registered(
    transaction: Transaction, parent: Parent, given: Json, origin: Origin, known: dict[str, Named]
) -> Named:
    if (text := check_name("Machine", given)) in known:
        return known[text]
    if (target := resolve(transaction, text)) is None:
        raise rules.unknown_machine(text)
    named = as_child_machine(transaction, parent, target, origin)
    if target.alias is None:  # an alias draws a version for each child
        known[text] = named
    return named


def as_child_machine(
    transaction: Transaction, parent: Parent, target: Target, origin: Origin
) -> Named:
    revision = target.revision
    machine = renamed(parent.definitions.machine(transaction, revision.definition), target.name)
    mark = parent.definitions.machine(transaction, parent.definition)._program.aws_children
    if origin.aws:
        machine = withhold_absent_activities(
            transaction, aws_form(machine, origin.offered_tasks or (), parent.registry.why_refused)
        )
    else:
        machine = with_aws_children(machine, mark)
    named = Named(machine, revision.mode, revision.id, revision.from_client)
    if named.from_client and origin.offered_tasks is not None:
        _require_offered(named, origin.offered_tasks)
    return named


def prepare(transaction: Transaction, parent: Parent, machine: Machine) -> None:
    """A registered definition is stored already, but not the forms that it takes for AWS."""
    if machine._program.aws or machine._program.aws_children:
        parent.definitions.store(transaction, machine)
    stores.declare_all(transaction, machine._program.stores)


def _require_offered(target: Named, offered: list[str]) -> None:
    """It goes by the server that started the tree, whichever worker has the parent now."""
    needed = reachable_tasks(target.machine._program)
    if missing := Registry([]).missing(name for name in needed if not is_offered(name, offered)):
        raise InvalidArgument(
            f"{target.machine.name} came from a client, and calls {', '.join(missing)}, which the "
            "server that started this execution wasn't given; register the definition yourself"
        )


def _refuse_cycle(transaction: Transaction, parent_id: int, agent: str | None) -> None:
    """The child would wait for the agent's turn, so its holder mustn't wait for the parent."""
    if agent is None:
        return
    # One at a time, or two parents could each take the step that closes a cycle, unseen.
    transaction.rows(sa.select(version_table).with_for_update())
    holder = agents.current_id(transaction, agent)
    waiting = newest = {parent_id}
    while newest and holder is not None:
        if holder in waiting:
            raise rules.turn_held(agent)
        newest = links.waiting_for(transaction, list(newest)) - waiting
        waiting = waiting | newest


def _start_map(transaction: Transaction, call: CallRequest, parent: Parent, now: float) -> Json:
    assert call.token is not None
    machine = parent.definitions.machine(transaction, parent.definition)
    step = step_key(call.origin, call.path)
    processor = processor_of(machine, call.state_name)
    rules.check_processor(processor, parent.registry)
    settings = {name: value for name, value in call.payload.items() if name != "Items"}
    settings |= {"Depth": rules.depth_below(call.origin), "Cursor": call.cursor}
    parent.definitions.store(transaction, processor)
    definition = processor.hash
    earlier = map_runs.of_parent(transaction, parent.id, step)
    is_same_visit = earlier and earlier[-1].settings.get("Cursor") == call.cursor
    if is_same_visit and earlier[-1].redrives < call.redrives:
        # It keeps the items that it had, whatever a reader has given this time.
        last = map_runs.lock(transaction, earlier[-1].id, waiting=True)
        assert last is not None
        kept = {name: last.settings[name] for name in ("Batched", "IsFirst")}
        run = replace(last, next_item=0, active=0, succeeded=0, failed=0, failed_items=0)
        run.token, run.redrives, run.definition = call.token, call.redrives, definition
        run.settings, run.has_room, run.started_at = settings | kept, True, now
        map_runs.save(transaction, run)
    else:
        run = MapRun(
            parent_id=parent.id,
            step=step,
            redrives=call.redrives,
            token=call.token,
            state_name=call.state_name,
            definition=definition,
            settings=settings | {"IsFirst": not earlier},
            started_at=now,
            total=len(call.payload["Items"]),
        )
        map_runs.add(transaction, run, call.payload["Items"])
    links.post(transaction, map_ids=[run.id])
    return None
