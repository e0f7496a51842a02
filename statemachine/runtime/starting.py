"""Checking what a caller gives for a new execution.

The engine and a worker that starts a child both use it. It knows no storage, so any host can.
"""

import logging
import secrets
import uuid
from collections.abc import Sequence
from dataclasses import replace
from functools import lru_cache
from typing import Any, NamedTuple

from statemachine import jsontext
from statemachine.arguments import (
    adopt_argument,
    check_definition_size,
    check_labels,
    check_machine,
    check_name,
    check_priority,
)
from statemachine.definition import Machine, express_problems
from statemachine.definition.model import Mode
from statemachine.definition.resources import reachable_tasks
from statemachine.definition.value_schemas import SchemaMismatch, fault_of
from statemachine.errors import InvalidArgument, UnknownResource
from statemachine.expressions import StateFailure
from statemachine.interpreter.features import starts_others
from statemachine.interpreter.memory import Memory
from statemachine.interpreter.memory_writes import Draft
from statemachine.interpreter.state import ARN_PREFIX, Origin
from statemachine.jsontext import Json
from statemachine.limits import Limits, within_aws_quotas
from statemachine.logs import log
from statemachine.runtime.labelling import labels_of
from statemachine.tasks import fitting
from statemachine.tasks.registry import Registry

REVISION = "Revision"  # the key, in an execution's context, of the revision that it was started by


class Named(NamedTuple):
    """The revision of a registered machine that a name has led to."""

    machine: Machine
    mode: str
    revision_id: str
    from_client: bool  # its definition came over the protocol


class StartRequest(NamedTuple):
    """An execution to create.

    If its name is taken, the host creates nothing. It calls `starting.check_same`, and then goes on
    with the execution that has the name.
    """

    origin: Origin
    machine: Machine
    agent: str | None
    memory: Json  # the fields that it starts with, or None
    memory_is_given: bool = False  # if so, the host warns when an agent that exists ignores it


@lru_cache
def _warn_once(message: str) -> None:
    log(logging.WARNING, None, None, message)


class Start:
    """What the executions of one `run`, `start` or `start_many` have in common."""

    def __init__(
        self,
        machine: Machine | Named,
        mode: str | None,
        memory: object,
        agent: str | None,
        limits: Limits,
        registry: Registry,
        now: float,
        *,
        priority: int = 0,
        labels: object = None,
    ) -> None:
        self._context: dict[str, str] = {}
        if isinstance(machine, Named):
            self._context = {REVISION: machine.revision_id}
            mode = machine.mode if mode is None else mode
            machine = fitting.with_children(registry, machine.machine)
        else:
            machine = fitting.as_it_runs(registry, check_machine(machine))
        self._priority, self._labels = check_priority(priority), check_labels(labels)
        self._machine = machine
        check_name("the machine's name", machine.name)
        check_definition_size(machine, limits)
        self._limits, self._now = limits, now
        self._mode = self._check_mode(mode, registry)
        self._agent = None if agent is None else check_name("the agent's name", agent)
        self._memory, self._memory_is_given = None, memory is not None
        if memory is not None or machine._program.memory:
            self._memory = self._check_memory({} if memory is None else memory)

    def warn_if_undecided(self, registry: Registry) -> None:
        """For a start that is left to other workers. It is no error: one may have such a task."""
        if resource := fitting.undecided_resource(registry, self._machine):
            _warn_once(
                f"{self._machine.name!r} calls {resource}, and will wait for a worker that has a "
                "task of that name. For it to act on this database as on AWS, give aws(), or "
                "--tasks aws, to the process that starts the execution. On Temporal, use "
                "execution:run or execution:start instead"
            )

    def _check_mode(self, given: str | None, registry: Registry) -> Mode:
        program = self._machine._program
        if given is not None and str(given).upper() not in Mode.__members__:
            raise InvalidArgument(f"mode is {given!r}; give 'standard' or 'express'")
        mode = program.mode if given is None else Mode(str(given).upper())
        if mode is Mode.EXPRESS:
            problems = express_problems(self._machine) + fitting.express_problems(registry, program)
            if problems:
                raise InvalidArgument(
                    f"{self._machine.name!r} can't run in Express mode: {'; '.join(problems)}"
                )
        if problems := fitting.queue_problems(registry, program) + fitting.role_problems(
            registry, program
        ):
            raise InvalidArgument(f"{self._machine.name!r} can't run: {'; '.join(problems)}")
        return mode

    def _check_memory(self, given: object) -> Json:
        limits = self._limits
        fields = adopt_argument("the memory", given, limits, limits.memory_bytes)
        if not isinstance(fields, dict):
            raise InvalidArgument(
                f"the memory is {jsontext.brief(fields)}; give an object of fields"
            )
        memory = Memory()
        draft = Draft(memory, self._machine._program.memory, self._now, limits)
        try:
            draft.initialize()
            for name, value in fields.items():
                draft.replace(name, value)
        except StateFailure as failure:
            raise InvalidArgument(str(failure.cause)) from None
        memory.apply(draft.changes)
        return memory.fields

    def _check_input(self, given: object, limits: Limits) -> Json:
        input_ = adopt_argument("the input", given, limits)
        schema = self._machine._program.input_schema
        if schema is not None and (fault := fault_of(schema, input_)):
            name = self._machine.name
            raise SchemaMismatch(f"the input doesn't fit the InputSchema of {name!r}: {fault}")
        return input_

    def request(
        self,
        input_: Any,
        name: str | None,
        context: dict[str, str] | None = None,
        *,
        lineage: Json = None,
        offered_tasks: list[str] | None = None,
        chain: Sequence[list[str]] = (),
        trigger: str | None = None,
        aws: bool = False,
        arn_prefix: str = ARN_PREFIX,
    ) -> StartRequest:
        limits = within_aws_quotas(self._limits) if aws else self._limits
        if offered_tasks is not None and not (aws or starts_others(self._machine._program)):
            offered_tasks = None
        origin = Origin(
            name=str(uuid.uuid4()) if name is None else check_name("the execution's name", name),
            machine=self._machine.name,
            mode=self._mode,
            input=self._check_input(input_, limits),
            seed=secrets.token_hex(16),
            started_at=self._now,
            limits=limits,
            context=(context or {}) | self._context,
            priority=self._priority,
            labels=self._labels,
            lineage=lineage,
            offered_tasks=offered_tasks,
            chain=chain,
            trigger=trigger,
            aws=aws,
            arn_prefix=arn_prefix,
        )
        if (template := self._machine._program.labels) is not None:
            origin = replace(origin, labels=labels_of(template, origin))
        return StartRequest(origin, self._machine, self._agent, self._memory, self._memory_is_given)

    def requests(self, inputs: Sequence[Any], names: Sequence[str | None]) -> list[StartRequest]:
        requests: list[StartRequest] = []
        try:
            for input_, name in zip(inputs, names, strict=True):
                requests.append(self.request(input_, name))
        except SchemaMismatch as mismatch:
            raise SchemaMismatch(f"inputs[{len(requests)}]: {mismatch}") from None
        return requests

    def request_of_child(
        self, input_: Any, name: str, parent: Origin, lineage: Json
    ) -> StartRequest:
        """It inherits the bounds on what its parent may lead to."""
        offered, chain = parent.offered_tasks, parent.chain
        return self.request(
            input_,
            name,
            lineage=lineage,
            offered_tasks=offered,
            chain=chain,
            aws=parent.aws,
            arn_prefix=parent.arn_prefix,
        )


def require_own_tasks(named: Named, registry: Registry) -> None:
    """Otherwise a client could reach, through another worker, a task that it was never offered."""
    machine = fitting.with_children(registry, named.machine)
    missing = registry.missing(reachable_tasks(machine._program))
    if named.from_client and missing:
        raise UnknownResource(
            f"{machine.name} came from a client of the server, so only a process that has its "
            f"tasks may start it, and this one lacks {', '.join(missing)}; start it where they "
            "are, or register the definition yourself"
        )
