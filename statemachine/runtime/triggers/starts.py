"""From a trigger's event to the execution that it starts."""

import logging
import secrets
from collections.abc import Sequence
from hashlib import blake2b
from typing import NamedTuple

from statemachine import jsontext
from statemachine.definition import renamed
from statemachine.definition.model import Trigger
from statemachine.definition.triggers import empty_event
from statemachine.errors import InvalidArgument, InvalidOperation, UnknownResource
from statemachine.expressions import StateFailure, format_timestamp
from statemachine.jsontext import Json, clip
from statemachine.limits import Limits
from statemachine.logs import log
from statemachine.runtime.start_scope import StartScope
from statemachine.runtime.starting import Named, Start, StartRequest
from statemachine.storage import stores
from statemachine.storage.catalog import catalog, names, triggers
from statemachine.storage.catalog.triggers import Outcome as Outcome
from statemachine.storage.db.transaction import Row, Transaction
from statemachine.storage.executions import executions
from statemachine.storage.executions.definitions import Definitions
from statemachine.storage.executions.executions import NewExecution
from statemachine.tasks import fitting
from statemachine.tasks.registry import Registry

_LONGEST_MACHINE_PART = 150  # of an execution's name, which also holds the trigger's and an id


class Event(NamedTuple):
    data: Json
    id: str  # unique among its trigger's, and the end of its execution's name
    chain: Sequence[list[str]] = ()  # the [machine, trigger] of each After that has led to it


class TriggerName(NamedTuple):
    machine: str
    name: str


class Refusal(NamedTuple):
    """Why an event starts nothing."""

    reason: str
    result: str = "FAILED"  # or "SKIPPED", if that is as the trigger declares


def time_event(time: float) -> Event:
    text = format_timestamp(time)
    return Event({"Time": text}, text.replace(".000Z", "Z").replace(":", "").replace("-", ""))


def ending_event(ending: Row, trigger: Row) -> Event | Refusal:
    chain, link = jsontext.loads(ending.origin).get("chain", []), [trigger.machine, trigger.name]
    if link in chain:
        reason = "it had already fired in the chain of Afters that led to this ending"
        return Refusal(reason, "SKIPPED")
    error, cause = jsontext.loads(ending.failure or "[null,null]")
    data = {
        "Name": ending.name,
        "Machine": ending.machine,
        "Status": ending.status,
        "Output": jsontext.loads(ending.output or "null"),
        "Error": error,
        "Cause": cause,
    }
    return Event(data, new_id(), [*chain, link])


def new_id() -> str:
    return secrets.token_hex(8)


def id_of_key(key: str) -> str:
    return blake2b(key.encode(errors="surrogatepass"), digest_size=12).hexdigest()


def whole_event(trigger: Trigger, name: str, given: dict[str, Json], now: float) -> dict[str, Json]:
    """Of one that is fired by hand."""
    empty = empty_event(trigger, format_timestamp(now))
    if unknown := sorted(given.keys() - empty.keys()):
        raise InvalidArgument(
            f"the event has {unknown[0]!r:.80}, but that of {name!r} has {', '.join(empty)}"
        )
    return empty | given


def unknown_trigger(machine: str, name: str) -> InvalidOperation:
    return InvalidOperation(f"no registered machine {machine!r} has a trigger {name!r} any more")


def execution_name(trigger: Row | TriggerName, event_id: str) -> str:
    machine = trigger.machine
    if len(machine) > _LONGEST_MACHINE_PART:  # two that begin alike must not share their events
        digest = blake2b(machine.encode(), digest_size=8).hexdigest()
        machine = f"{machine[: _LONGEST_MACHINE_PART - len(digest) - 1]}~{digest}"
    return f"{machine}/{trigger.name}/{event_id}"


class Starter(NamedTuple):
    """What a process brings to the executions that it starts for triggers."""

    definitions: Definitions
    registry: Registry
    limits: Limits

    def machine_of(self, transaction: Transaction, trigger: Row) -> Named | None:
        """None if it no longer has this trigger, as when release 0.1.0 has replaced it."""
        if (row := catalog.machine(transaction, trigger.machine)) is None:
            return None
        revision = catalog.revision(transaction, row.revision)
        machine = renamed(self.definitions.machine(transaction, revision.definition), row.name)
        if revision.from_client or trigger.name not in machine._program.triggers:
            return None
        return Named(machine, revision.mode, revision.id, from_client=False)

    def require_meaning(self, named: Named) -> None:
        if unknown := fitting.undecided_resource(self.registry, named.machine):
            raise UnknownResource(
                f"{named.machine.name} calls {unknown}, so only a process that has aws() "
                "(--tasks aws), or a task of that name, can fire its triggers"
            )

    def prepare(
        self, transaction: Transaction, trigger: Row, named: Named, event: Event, now: float
    ) -> NewExecution | Refusal:
        """It evaluates templates, so the transaction must hold no lock yet."""
        try:
            names.require_children(transaction, named.machine)
        except InvalidArgument as refusal:
            return Refusal(str(refusal))
        request = request_for(named, trigger.name, event, now, self.limits, self.registry)
        return request if isinstance(request, Refusal) else NewExecution(*request)

    def store(
        self,
        transaction: Transaction,
        trigger: Row,
        prepared: Sequence[NewExecution | Refusal],
        now: float,
    ) -> list[Outcome]:
        """Create the executions, and record the last outcome. The trigger's row is locked."""
        new = [each for each in prepared if isinstance(each, NewExecution)]
        ids: dict[str, int] = {}
        otherwise = "an execution of that name exists"
        try:
            if new:
                stores.declare_all(transaction, new[0].machine._program.stores)
        except InvalidArgument as refusal:
            otherwise = str(refusal)
        else:
            if new and new[0].machine._program.aws_children:  # a form that may not be stored yet
                self.definitions.store(transaction, new[0].machine)
            ids = executions.create(transaction, new).ids if new else {}
        outcomes, values = [], {}
        for each in prepared:
            if isinstance(each, Refusal):
                outcomes.append(Outcome(now, each.result, None, clip(each.reason)))
            elif (name := each.origin.name) in ids:
                outcomes.append(Outcome(now, "STARTED", name))
                values = {"last_execution_id": ids[name], "agent": each.agent}
            else:
                outcomes.append(Outcome(now, "FAILED", None, f"{name} wasn't started: {otherwise}"))
        if outcomes:
            triggers.change(
                transaction, trigger.id, last_outcome=jsontext.dumps(outcomes[-1]), **values
            )
        if ids:
            transaction.dialect.notify(transaction)
        return outcomes


def request_for(
    named: Named, trigger: str, event: Event, now: float, limits: Limits, registry: Registry
) -> StartRequest | Refusal:
    machine = named.machine
    name = execution_name(TriggerName(machine.name, trigger), event.id)
    template = machine._program.triggers[trigger].template
    assert template is not None
    try:
        scope = StartScope(event.data, name, machine.name, now, limits, new_id())
        made = template.evaluate(event.data, scope)
        agent = _agent_name(made["Agent"]) if "Agent" in made else None
        start = Start(named, None, None, agent, limits, registry, now)
        return start.request(
            made.get("Input", event.data), name, chain=event.chain, trigger=trigger
        )
    except StateFailure as failure:
        return Refusal(f"its Input or Agent doesn't fit the event: {failure.cause}")
    except InvalidArgument as refusal:
        return Refusal(str(refusal))


def _agent_name(value: Json) -> str:
    """An id in a webhook's body is often a number. Null would silently run without memory."""
    if type(value) not in (str, int):
        raise InvalidArgument(f"its Agent is {jsontext.brief(value)}; it must be text or a number")
    return str(value)


def log_outcomes(trigger: Row | TriggerName, outcomes: Sequence[Outcome]) -> None:
    """Once they are committed. The row keeps only the last, so the log has the others."""
    about = f"Trigger {trigger.name!r} of {trigger.machine!r}"
    for _, result, name, reason in outcomes:
        if result == "FAILED":
            log(logging.WARNING, None, None, f"{about} can't start its execution: {reason}")
        elif result == "SKIPPED":
            log(logging.INFO, None, None, f"{about} skipped an event: {reason}")
        else:
            log(logging.DEBUG, name, None, f"{about} started {name!r}")
