"""Forking an execution from one of its steps."""

import uuid

from starlette.responses import Response

from statemachine import jsontext
from statemachine.api.forking import KEPT, fork_point
from statemachine.api.inspection import Inspection
from statemachine.definition.aws_form import as_written
from statemachine.errors import InvalidArgument
from statemachine.jsontext import Json
from statemachine.server.console import excerpts
from statemachine.server.console.visit import Visit

_LONGEST_EDITED = 200_000  # characters


def show(visit: Visit) -> Response:
    execution = visit.overview.execution(visit.name())
    point = fork_point(Inspection(execution), visit.number("at"))
    registered = visit.site.catalog.machines.current(execution.machine_name)
    return visit.render(
        "fork",
        execution=execution,
        point=point,
        input=excerpts.editable(point.arrival.data, _LONGEST_EDITED),
        memory=excerpts.editable(point.arrival.memory, _LONGEST_EDITED),
        has_other=registered is not None
        and registered.hash != as_written(Inspection(execution).machine).hash,
        fresh=uuid.uuid4(),  # its name unless one is typed, so that a repeat makes no second fork
    )


def _replacement(visit: Visit, field: str, original: Json) -> Json:
    """`KEPT` unless it was changed. Memory that is given goes through its fields' bounds again."""
    if not visit.text(field):
        return KEPT
    value = visit.json(field)
    return KEPT if jsontext.dumps(value) == jsontext.dumps(original) else value


def fork(visit: Visit) -> Response:
    execution = visit.overview.execution(visit.name())
    at, arrival, _ = fork_point(Inspection(execution), visit.number("at"))
    if (memory := _replacement(visit, "memory", arrival.memory)) is None:
        raise InvalidArgument("the memory is null; give an object of fields, or {} for none")
    forked = visit.engine.fork(
        execution.name,
        at=at,
        input=_replacement(visit, "input", arrival.data),
        memory=None if memory is KEPT else memory,
        machine=execution.machine_name if "registered" in visit.fields else None,
        new_name=visit.text("new_name") or visit.optional_name("fresh"),
    )
    return visit.done("execution", name=forked.name)
