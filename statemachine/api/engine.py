"""`Engine`: the one door to executions, in this process and in every other on the same database."""

import builtins
import weakref
from collections.abc import AsyncIterator, Iterable, Iterator, Mapping, Sequence
from datetime import datetime, timedelta
from functools import partial
from typing import TYPE_CHECKING, Any, Self

from statemachine.api import following
from statemachine.api.agent import Agent
from statemachine.api.execution import Execution, Token
from statemachine.api.forking import KEPT, fork_request
from statemachine.api.host import Host, Selection
from statemachine.api.hosts import open_host
from statemachine.api.queues import Queue
from statemachine.api.sql_host import Location, SqlHost
from statemachine.api.starting import Named, Start, StartRequest, require_own_tasks
from statemachine.api.store import Store
from statemachine.api.triggers import Trigger
from statemachine.arguments import (
    adopt_argument,
    check_definition_size,
    check_labels,
    check_machine,
    check_moment,
    check_name,
    check_seconds,
    deadline_after,
    event_name,
    is_listing,
)
from statemachine.clock import Clock
from statemachine.definition import Machine
from statemachine.definition.checks.queues import name_problem
from statemachine.definition.model import Mode
from statemachine.errors import InvalidArgument, InvalidOperation, did_you_mean
from statemachine.interpreter.history import Row
from statemachine.interpreter.replay import replay
from statemachine.interpreter.state import Status
from statemachine.jsontext import clip
from statemachine.limits import Limits
from statemachine.tasks import fitting
from statemachine.tasks.registry import Registry, TaskSource

if TYPE_CHECKING:
    import sqlalchemy as sa
    from sqlalchemy.orm import Session

Labels = Mapping[str, str | int | float]

_GRACE_SECONDS = 30.0
_EMPTY: Any = {}  # the default input and answer; None is JSON's null


class Engine:
    """Starts, runs, reads and operates executions. It is thread-safe, and a context manager.

    `url` is a SQLAlchemy URL, a file's path, a SQLAlchemy engine or a `temporal://` URL; the
    default is `$STATEMACHINE_DB`, else `statemachine.db`. `tasks` holds `@task` functions and
    modules of them. `concurrency` is how many tasks run at once here. `lease_seconds` is how long
    the others wait for a worker that has gone silent.
    """

    def __init__(
        self,
        url: Location = None,
        *,
        tasks: Iterable[TaskSource] = (),
        clock: Clock | None = None,
        limits: Limits | None = None,
        concurrency: int = 64,
        lease_seconds: float = 30,
    ) -> None:
        if type(concurrency) is not int or not 0 < concurrency <= 10_000:
            raise InvalidArgument(f"concurrency is {concurrency!r}; give a number from 1 to 10,000")
        if not isinstance(lease_seconds, int | float) or not 0 < lease_seconds <= 86_400:
            raise InvalidArgument(f"lease_seconds is {lease_seconds!r}; give up to a day, above 0")
        if not isinstance(limits, Limits | None):
            raise InvalidArgument(f"limits is {limits!r}; give a Limits(...)")
        if not isinstance(clock, Clock | None):
            raise InvalidArgument(f"clock is {clock!r}; give a VirtualClock()")
        self._registry = Registry(tasks)
        self._clock, self._limits = clock or Clock(), limits or Limits()
        self._host: Host = open_host(
            url, self._registry, self._clock, self._limits, concurrency, lease_seconds
        )
        weakref.finalize(self, self._host.runner.begin_closing, _GRACE_SECONDS, 0.5)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        import asyncio

        await asyncio.to_thread(self.close)

    def close(self, *, grace_seconds: float = _GRACE_SECONDS) -> None:
        """Start no more tasks, let running ones finish, and leave their executions to others."""
        self._host.runner.close(min(check_seconds("grace_seconds", grace_seconds), 1e9))

    # Starting and running

    def run(
        self,
        machine: Machine | str,
        input: Any = _EMPTY,
        *,
        name: str | None = None,
        mode: str | None = None,
        memory: dict[str, Any] | None = None,
        agent: str | None = None,
        priority: int = 0,
        labels: Labels | None = None,
        timeout: float | None = None,
    ) -> Execution:
        """Start an execution, or resume the one of this name, and run it here.

        `machine` may be a registered name, `NAME:VERSION` or `NAME:ALIAS`.
        Returns when it has ended, is stuck on answers from outside, or at `timeout`.
        """
        deadline = deadline_after(timeout)
        request = self._start(machine, mode, memory, agent, priority, labels).request(input, name)
        return self._host.runner.run(request, deadline)

    async def run_async(
        self,
        machine: Machine | str,
        input: Any = _EMPTY,
        *,
        name: str | None = None,
        mode: str | None = None,
        memory: dict[str, Any] | None = None,
        agent: str | None = None,
        priority: int = 0,
        labels: Labels | None = None,
        timeout: float | None = None,
    ) -> Execution:
        """`run` without blocking the loop, on which its `async def` tasks then run."""
        deadline = deadline_after(timeout)
        prepare = partial(self._start, machine, mode, memory, agent, priority, labels)
        if isinstance(machine, str):  # looking it up reads the database
            import asyncio

            start = await asyncio.to_thread(prepare)
        else:
            start = prepare()
        return await self._host.runner.run_async(start.request(input, name), deadline)

    def resume(self, name: str, *, timeout: float | None = None) -> Execution:
        """Run an existing execution here, as `run` does."""
        deadline = deadline_after(timeout)
        return self._host.runner.resume(_execution_name(name), deadline)

    def start(
        self,
        machine: Machine | str,
        input: Any = _EMPTY,
        *,
        name: str | None = None,
        mode: str | None = None,
        memory: dict[str, Any] | None = None,
        agent: str | None = None,
        priority: int = 0,
        labels: Labels | None = None,
        connection: "sa.Connection | Session | None" = None,
    ) -> Execution:
        """Store an execution for any worker. With `connection`, in the caller's transaction."""
        start = self._start(machine, mode, memory, agent, priority, labels)
        return self._store(start, [start.request(input, name)], connection)[0]

    def start_many(
        self,
        machine: Machine | str,
        inputs: Iterable[Any],
        *,
        names: Iterable[str] | None = None,
        mode: str | None = None,
        memory: dict[str, Any] | None = None,
        agent: str | None = None,
        priority: int = 0,
        labels: Labels | None = None,
        connection: "sa.Connection | Session | None" = None,
    ) -> builtins.list[Execution]:
        """`start` for each input, all in one transaction."""
        if not is_listing(inputs) or not (names is None or is_listing(names)):
            raise InvalidArgument("inputs and names each take a list, with one item an execution")
        start = self._start(machine, mode, memory, agent, priority, labels)
        given = builtins.list(inputs)
        chosen: Sequence[str | None] = (
            [None] * len(given) if names is None else builtins.list(names)
        )
        if len(chosen) != len(given):
            raise InvalidArgument(f"there are {len(given)} inputs but {len(chosen)} names")
        requests = start.requests(given, chosen)
        return self._store(start, requests, connection) if requests else []

    def _store(
        self, start: Start, requests: Sequence[StartRequest], connection: object
    ) -> builtins.list[Execution]:
        started = self._host.start(requests, connection)
        if any(execution.status is Status.RUNNING for execution in started):
            start.warn_if_undecided(self._registry)
        return started

    def work(self, *, until_idle: bool = False) -> None:
        """Be a worker until `close()`, or until all that it could run has ended or is stuck."""
        self._host.runner.work(until_idle)

    async def work_async(self, *, until_idle: bool = False) -> None:
        """`work` without blocking the loop, on which `async def` tasks then run."""
        await self._host.runner.work_async(until_idle)

    # Registered machines

    def register(self, machine: Machine) -> bool:
        """Let its name and its triggers start it. Says whether that made a new revision."""
        check_name("the machine's name", check_machine(machine).name)
        check_definition_size(machine, self._limits)
        return self._host.register(machine)

    def unregister(self, name: str) -> bool:
        """With its versions, aliases and triggers; executions go on. Says if it was registered."""
        return self._host.unregister(check_name("the machine's name", name))

    def machines(self) -> builtins.list[Machine]:
        """The registered machines, by name."""
        return self._host.machines()

    def triggers(self, *, machine: str | Machine | None = None) -> builtins.list[Trigger]:
        """Those of the registered machines, or of this one, by machine."""
        source = self._host.triggers
        records = source.records(_selection(None, machine, None).machine, None)
        return [Trigger(source, record, self._limits) for record in records]

    # Reading

    def get(self, name: str) -> Execution:
        return self._host.reader.get(_execution_name(name))

    def wait(self, name: str, *, timeout: float | None = None) -> Execution:
        """Wait until whoever runs it has ended it, or until `timeout`."""
        deadline = deadline_after(timeout)
        return self._host.runner.wait(_execution_name(name), deadline)

    def follow(self, name: str, *, after: str | None = None) -> Iterator[following.Followed]:
        """Its history and what its tasks emit, as they come, until `run` would return.

        It runs nothing itself. To go on later, give the last item's `position` as `after`.
        """
        return following.follow(following.open_follower(self._host, _execution_name(name), after))

    def follow_async(
        self, name: str, *, after: str | None = None
    ) -> AsyncIterator[following.Followed]:
        """`follow` for `async for`, without blocking the loop."""
        opening = partial(following.open_follower, self._host, _execution_name(name), after)
        return following.follow_async(opening)

    def list(
        self,
        *,
        status: str | None = None,
        machine: str | Machine | None = None,
        agent: str | None = None,
        labels: Labels | None = None,
        error: str | None = None,
        since: datetime | timedelta | None = None,
        until: datetime | timedelta | None = None,
        parent: str | None = None,
        limit: int = 100,
        after: str | Execution | None = None,
    ) -> builtins.list[Execution]:
        """Newest first. For the next page, give the last one, or its name, as `after`.

        `since` and `until` bound the start: each is a time, or how long ago.
        """
        selection = self._narrowed(
            _selection(status, machine, agent), labels, error, since, until, parent
        )
        if not isinstance(after, Execution | None):
            check_name("after", after)
        return self._host.reader.list(selection, after, _limit(limit))

    def tokens(
        self,
        *,
        machine: str | Machine | None = None,
        search: str | None = None,
        limit: int | None = None,
        after: str | Token | None = None,
    ) -> builtins.list[Token]:
        """The waits that can still be answered, oldest first.

        `search` looks in the payload and the names of the execution and the state. For the next
        page, give the last one as `after`, even if it has been answered since.
        """
        if not isinstance(search, str | None):
            raise InvalidArgument(f"search is {search!r:.80}; give a string")
        if isinstance(after, Token):
            after = after.token
        return self._host.reader.tokens(
            _selection(None, machine, None).machine,
            search,
            None if after is None else check_name("after", after),
            None if limit is None else _limit(limit),
        )

    def store(self, name: str) -> Store:
        return Store(self._host.store(check_name("the store's name", name)), name, self._limits)

    def agents(self) -> builtins.list[Agent]:
        """Those that have been used or edited, by name."""
        return [self.agent(name) for name in self._host.agent_names()]

    def agent(self, name: str) -> Agent:
        """It needn't exist yet, so it can be given its memory before its first execution."""
        return Agent(self._host.agent(check_name("the agent's name", name)), name, self._limits)

    def queues(self) -> builtins.list[Queue]:
        """Those that have been declared, used or changed, by name."""
        return [self.queue(name) for name in self._host.queue_names()]

    def queue(self, name: str) -> Queue:
        """It needn't exist yet, so it can be paused or bounded before its first call."""
        if problem := name_problem(check_name("the queue's name", name)):
            raise InvalidArgument(problem)
        return Queue(self._host.queue(name), name)

    # Answers and messages

    def send_task_success(self, token: str, output: Any = _EMPTY) -> None:
        self._host.answer(token, [output])

    def send_task_failure(
        self, token: str, error: str | None = None, cause: str | None = None
    ) -> None:
        self._host.answer(token, [clip(error), clip(cause)])

    def send_task_heartbeat(self, token: str) -> None:
        self._host.heartbeat(token)

    def send(
        self,
        name: str,
        event: str,
        payload: Any = _EMPTY,
        *,
        id: str | None = None,
        connection: "sa.Connection | Session | None" = None,
    ) -> None:
        """Store a message for `event:EVENT` of the named execution, which needn't exist yet."""
        _execution_name(name)
        event = event_name(event)
        message_id = None if id is None else check_name("the message's id", id)
        body = adopt_argument("the message", payload, self._limits)
        self._host.send(name, event, body, message_id, connection)

    # Operating

    def stop(self, name: str, *, error: str | None = None, cause: str | None = None) -> Execution:
        """End it as ABORTED, and cancel its tasks. One that has ended stays as it is."""
        self._host.stop(_execution_name(name), clip(error), clip(cause))
        return self.get(name)

    def redrive(self, name: str, *, dry_run: bool = False) -> Execution:
        """Reopen it where it failed, keeping finished steps. A worker or `resume` goes on."""
        self._host.redrive(_execution_name(name), dry_run)
        return self.get(name)

    def upgrade(self, name: str, machine: Machine, *, dry_run: bool = False) -> Execution:
        """Move a running or failed execution to another definition."""
        machine = fitting.as_it_runs(self._registry, check_machine(machine))
        self._host.upgrade(_execution_name(name), machine, dry_run)
        return self.get(name)

    def fork(
        self,
        name: str,
        *,
        at: int | None = None,
        input: Any = KEPT,
        memory: dict[str, Any] | None = None,
        machine: Machine | str | None = None,
        new_name: str | None = None,
    ) -> Execution:
        """Store a new execution that starts at the top-level state which event `at` entered.

        By default that is the last such state. It has that moment's data, variables and memory,
        unless `input` or `memory` replaces them, and no agent. A worker or `resume` runs it. Its
        idempotency keys are new, so its tasks have their effects again.
        """

        def prepare() -> tuple[StartRequest, Row]:
            found = self._named(machine) if isinstance(machine, str) else machine
            given = at, input, memory, found, new_name
            return fork_request(self.get(name), *given, self._registry, self._clock.now())

        return self._host.fork(prepare)

    def replay(self, name: str) -> None:
        """Decide it again from its signals, calling no task. Raises `ReplayMismatch`."""
        execution = self.get(name)
        if execution.mode is Mode.EXPRESS:
            raise InvalidOperation(f"execution {name!r} is Express, which keeps no steps to replay")
        reader = self._host.reader
        rows = builtins.list(reader.journal(execution, 0))
        upgrades = (event[2] for row in rows for event in row[1:] if event[0] == "upgraded")
        first = next(upgrades, execution.definition_hash)
        replay(reader.origin(execution), first, rows, lambda hash_: reader.machine(hash_)._program)

    def prune(
        self,
        older_than: timedelta | float | datetime,
        *,
        machine: str | Machine | None = None,
        status: str | None = None,
        labels: Labels | None = None,
        error: str | None = None,
        since: datetime | timedelta | None = None,
        until: datetime | timedelta | None = None,
        parent: str | None = None,
        dry_run: bool = False,
    ) -> int:
        """Remove executions that ended at least this long ago, and say how many. Agents stay."""
        if isinstance(older_than, datetime):
            before = older_than.timestamp()
        else:
            if not isinstance(older_than, timedelta | int | float):
                raise InvalidArgument(
                    f"older_than is {older_than!r}; give a timedelta, seconds or a datetime"
                )
            age = older_than.total_seconds() if isinstance(older_than, timedelta) else older_than
            before = self._clock.now() - check_seconds("older_than", age)
        selection = self._narrowed(
            _selection(status, machine, None), labels, error, since, until, parent
        )
        return self._host.prune(before, selection, dry_run)

    def _start(
        self,
        machine: Machine | str,
        mode: str | None,
        memory: object,
        agent: str | None,
        priority: int = 0,
        labels: Labels | None = None,
    ) -> Start:
        found = self._named(machine) if isinstance(machine, str) else machine
        given = self._limits, self._registry, self._clock.now()
        return Start(found, mode, memory, agent, *given, priority=priority, labels=labels)

    def _named(self, text: str) -> Named:
        if found := self._host.named(check_name("the machine's name", text)):
            require_own_tasks(found, self._registry)
            return found
        known = [machine.name for machine in self.machines()]
        name, _, qualifier = text.rpartition(":")
        if name in known:
            raise InvalidArgument(f"the machine {name!r} has no version or alias {qualifier!r}")
        advice = did_you_mean(text, known) or (
            "; register it first, or make a Machine with load(path) or loads(text)"
        )
        raise InvalidArgument(f"no machine is registered as {text!r}{advice}")

    def _narrowed(
        self,
        selection: Selection,
        labels: object,
        error: object,
        since: object,
        until: object,
        parent: object,
    ) -> Selection:
        if not isinstance(error, str | None):
            raise InvalidArgument(f"error is {error!r:.80}; give an error's name, as a string")
        now = self._clock.now()
        return selection._replace(
            labels=tuple(check_labels(labels).items()),
            error=error,
            since=check_moment("since", since, now),
            until=check_moment("until", until, now),
            parent=None if parent is None else check_name("the parent's name", parent),
        )


def has_sql(engine: Engine) -> bool:
    return isinstance(engine._host, SqlHost)


def sql_host_of(engine: Engine) -> SqlHost:
    """For what only a SQL database can do."""
    if not isinstance(engine._host, SqlHost):
        raise InvalidOperation(f"this needs a SQL database, which {engine._host.label} isn't")
    return engine._host


def _execution_name(name: object) -> str:
    return check_name("the execution's name", name)


def _limit(limit: object) -> int:
    if type(limit) is not int or not 0 <= limit < 2**63:
        raise InvalidArgument(f"limit is {limit!r}; give a whole number, 0 or more")
    return limit


def _selection(status: str | None, machine: str | Machine | None, agent: str | None) -> Selection:
    if status is not None and str(status).upper() not in Status.__members__:
        raise InvalidArgument(f"status is {status!r}; give one of {', '.join(Status)}")
    name = machine.name if isinstance(machine, Machine) else machine
    return Selection(
        status and str(status).upper(),
        None if name is None else check_name("the machine's name", name),
        None if agent is None else check_name("the agent's name", agent),
    )
