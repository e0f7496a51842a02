"""Finding the moment that a fork goes back to, and making the request that starts it."""

from collections.abc import Iterable
from dataclasses import replace
from typing import Any, NamedTuple

from statemachine import jsontext
from statemachine.api.execution import Execution
from statemachine.api.inspection import Inspection
from statemachine.arguments import adopt_argument, check_labels, check_machine
from statemachine.definition import Machine
from statemachine.definition.mocked_form import in_form_of
from statemachine.definition.model import Mode
from statemachine.errors import InvalidArgument, InvalidOperation
from statemachine.interpreter.decision import derive
from statemachine.interpreter.fork import Arrival, first_row, fork_problem
from statemachine.interpreter.history import Entry, Row
from statemachine.interpreter.state import ROOT
from statemachine.runtime.starting import REVISION, Named, Start, StartRequest
from statemachine.tasks.registry import Registry


class _Kept:
    def __repr__(self) -> str:
        return "KEPT"


KEPT: Any = _Kept()  # for an input that isn't replaced, since None is JSON's null

_RECENT_ENTRIES = 500


class ForkPoint(NamedTuple):
    at: int  # the id of the event that entered the state
    arrival: Arrival
    is_first: bool  # the state's input is that of the execution itself


def fork_point(inspection: Inspection, at: object) -> ForkPoint:
    """That of this event, or with None the last. Raises if there can be no fork there."""
    execution = inspection.execution
    if not (at is None or (type(at) is int and 0 < at < 2**62)):
        raise InvalidArgument(f"at is {at!r:.80}; give the id of an event in the history, from 1")
    if execution.mode is Mode.EXPRESS:
        raise InvalidOperation(
            f"execution {execution.name!r} is Express, which keeps no steps to go back to; "
            "start a new one"
        )
    try:
        return _read_point(inspection, _last_entry_id(inspection) if at is None else at)
    finally:
        # This raises if it has been pruned, and so its history may have been cut short as we read.
        execution._source.origin(execution)


def _enters_top_level(entry: Entry) -> bool:
    return entry.cursor_id == ROOT and entry.type.endswith("StateEntered")


def _last_entered(entries: Iterable[Entry], up_to: int) -> Entry | None:
    last = None
    for entry in entries:
        if entry.id > up_to:
            break
        last = entry if _enters_top_level(entry) else last
    return last


def _entered_by(inspection: Inspection, entry_id: int) -> Entry | None:
    """The last entry, up to this one, that entered a top-level state."""
    _, recent = inspection.entries_near(entry_id - _RECENT_ENTRIES)
    return _last_entered(recent, entry_id) or _last_entered(inspection.entries(), entry_id)


def _last_entry_id(inspection: Inspection) -> int:
    if (last := _entered_by(inspection, inspection.state().history_length)) is None:
        raise InvalidOperation(
            f"execution {inspection.execution.name!r} has entered no state, so there is nothing "
            "to go back to"
        )
    return last.id


def _read_point(inspection: Inspection, at: int) -> ForkPoint:
    name = inspection.execution.name
    state, entries = inspection.entries_near(at)
    if (entry := next((each for each in entries if each.id == at), None)) is None:
        length = state.history_length
        raise InvalidArgument(f"execution {name!r} has no event {at}; it has 1 to {length}")
    if not _enters_top_level(entry):
        near = _entered_by(inspection, at) or next(
            filter(_enters_top_level, inspection.entries()), None
        )
        around = "an llm:agent state" if "turn" in entry.details else "a Parallel or Map"
        inside = f" inside {around}" * (entry.cursor_id != ROOT)
        advice = f", such as {near.id}, which enters {near.state_name!r}" if near else ""
        raise InvalidArgument(
            f"event {at} of {name!r} is {entry.type}{inside}; "
            f"give one that enters a top-level state{advice}"
        )
    root = state.root
    is_first = inspection.origin.fork is None or inspection.origin.fork["is_first"]
    return ForkPoint(
        at,
        Arrival(root.state, root.data, dict(root.variables), state.memory.fields),
        is_first and sum(root.visits.values()) == 1,
    )


def fork_request(
    original: Execution,
    at: object,
    input_: object,
    memory: object,
    machine: Machine | Named | None,
    new_name: str | None,
    registry: Registry,
    now: float,
) -> tuple[StartRequest, Row]:
    """The execution to create, and the first row of its journal."""
    inspection = Inspection(original)
    at, arrival, is_first = fork_point(inspection, at)
    old = inspection.origin
    chosen = inspection.machine if machine is None else machine
    if isinstance(chosen, Named):
        chosen = chosen._replace(machine=in_form_of(inspection.machine._program, chosen.machine))
    else:
        chosen = in_form_of(inspection.machine._program, check_machine(chosen))
    # The original's limits, since its values were within those and may not be within ours.
    start = Start(chosen, Mode.STANDARD, memory, None, old.limits, registry, now)
    if input_ is not KEPT:
        arrival = arrival._replace(data=adopt_argument("the input", input_, old.limits))
    has_new_input = is_first and input_ is not KEPT
    request = start.request(
        arrival.data if has_new_input else old.input,
        new_name,
        {REVISION: old.context[REVISION]} if machine is None and REVISION in old.context else None,
        offered_tasks=old.offered_tasks,
        aws=old.aws,
        arn_prefix=old.arn_prefix,
    )
    if memory is not None:
        arrival = arrival._replace(memory=request.memory)
    if problem := fork_problem(request.machine._program, arrival):
        raise InvalidOperation(f"execution {old.name!r} can't be forked at event {at}: {problem}")
    made = request.origin.labels  # by the machine's template
    origin = replace(
        request.origin,
        priority=old.priority,
        labels=check_labels(old.labels | made if has_new_input else made | old.labels),
        fork={
            "from": old.name,
            "at": at,
            "is_first": is_first,
            # It tells a repeat of this request from another fork that wants the same name.
            "digest": derive(old, "fork", at, jsontext.canonical(list(arrival))),
        },
    )
    row = first_row(origin, arrival)
    return request._replace(origin=origin, memory=arrival.memory, memory_is_given=False), row
