"""The `Runner` of a SQL host. No other module of this package talks to the worker."""

import math
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, nullcontext
from typing import Any, TypeVar

from statemachine.api.execution import Execution
from statemachine.api.host import StartRequest
from statemachine.api.sql_children import stop_descendants
from statemachine.api.sql_reading import SqlReader
from statemachine.clock import Clock
from statemachine.definition.model import Program
from statemachine.interpreter.features import features_of
from statemachine.interpreter.state import Origin
from statemachine.interpreter.trial import Given, Verdict
from statemachine.limits import Limits
from statemachine.runtime.calls.call import check_not_behind_itself
from statemachine.runtime.hosting.threads import WorkerThreads, threads_of_caller
from statemachine.runtime.hosting.trials import run_trial
from statemachine.runtime.operations import find
from statemachine.runtime.worker.requests import EndedHere, NameTaken, RunRequest, WorkRequest
from statemachine.runtime.worker.stuck import has_ended_or_is_stuck
from statemachine.storage import stores
from statemachine.storage.catalog import names
from statemachine.storage.db.database import Database
from statemachine.storage.executions.definitions import Definitions, task_names
from statemachine.storage.executions.executions import NewExecution, by_names
from statemachine.tasks.registry import Registry

T = TypeVar("T")


class SqlRunner:
    def __init__(
        self,
        database: Database,
        definitions: Definitions,
        reader: SqlReader,
        registry: Registry,
        clock: Clock,
        limits: Limits,
        concurrency: int,
        lease_seconds: float,
    ) -> None:
        self._database, self._reader, self._registry = database, reader, registry
        self._threads = WorkerThreads(
            database, definitions, registry, clock, limits, concurrency, lease_seconds
        )
        self._definitions, self._clock = definitions, clock
        self._last_needs: tuple[Program, list[str]] | None = None
        self.closed = False

    def run(self, request: StartRequest, deadline: float) -> Execution:
        name, run = request.origin.name, RunRequest(new=NewExecution(*request))
        self._prepare(request)
        try:
            self._threads.wait_for(run, deadline)
        except NameTaken:
            run = self._resuming(name, request)
            self._threads.wait_for(run, deadline)
        return self._ended_here(run) or self._read_back(name)

    async def run_async(self, request: StartRequest, deadline: float) -> Execution:
        name, run = request.origin.name, RunRequest(new=NewExecution(*request))
        program = request.machine._program
        if program.stores or program.has_children or program.child_machines:
            await _off_loop(self._prepare, request)
        else:
            self._prepare(request)
        try:
            await self._threads.wait_for_async(run, deadline)
        except NameTaken:
            run = await _off_loop(self._resuming, name, request)
            await self._threads.wait_for_async(run, deadline)
        return self._ended_here(run) or await _off_loop(self._read_back, name)

    def resume(self, name: str, deadline: float) -> Execution:
        run = self._resuming(name)
        self._threads.wait_for(run, deadline)
        return self._ended_here(run) or self._read_back(name)

    def wait(self, name: str, deadline: float) -> Execution:
        call, pause = self._threads.own_call(), 0.002
        with self._waiting_for(name):
            while self._reader.is_running(name):
                left = deadline - time.monotonic()
                if left <= 0 or (self.closed if call is None else call.cancelled):
                    break
                time.sleep(min(pause, left))
                pause = min(pause * 1.5, 0.1)
        return self._reader.get(name)

    def _waiting_for(self, name: str) -> AbstractContextManager[None]:
        """A task's own worker runs the execution meanwhile, since there may be nobody else to.

        That holds also if the task waits through a second `Engine` on the same database.
        """
        threads = threads_of_caller()
        if threads is None or (call := threads.own_call()) is None:
            return nullcontext()
        if call.transaction is None and call.services.database is not None:
            row = self._database.read(lambda transaction: find(transaction, name))
            its = call.services.database.read(lambda t: by_names(t, [name])).get(name)
            if its is not None and its.origin == row.origin:  # which has a random seed
                return threads.running_for_task(row.id)
        return nullcontext() if threads is self._threads else threads.lending_slot(call)

    def would_return(self, execution: Execution) -> bool:
        now = self._clock.now()
        return self._database.read(lambda t: has_ended_or_is_stuck(t, execution._id, now))

    def work(self, until_idle: bool) -> None:
        self._threads.wait_for(self._work_request(until_idle), math.inf)

    async def work_async(self, until_idle: bool) -> None:
        await self._threads.wait_for_async(self._work_request(until_idle), math.inf)

    def _work_request(self, until_idle: bool) -> WorkRequest:
        """Later times of a schedule would keep `until_idle` from ever returning."""
        schedules_until = self._clock.now() if until_idle else math.inf
        return WorkRequest(until_idle=until_idle, schedules_until=schedules_until)

    def try_state(self, program: Program, origin: Origin, given: Given) -> Verdict:
        """Run one state, storing nothing."""
        return run_trial(
            program, origin, given, self._database, self._registry, self._clock, self._threads
        )

    def begin_closing(self, grace_seconds: float, wait_seconds: float) -> None:
        self._threads.close(grace_seconds, wait_seconds)

    def close(self, grace_seconds: float) -> None:
        self.closed = True
        self._threads.close(grace_seconds)
        self._database.close()

    def is_stalled(self) -> bool:
        return self._threads.is_stalled()

    def hint(self) -> None:
        """This process has changed the database, so the worker needn't wait for its next poll."""
        self._threads.hint()

    def _prepare(self, request: StartRequest) -> None:
        machine, agent = request.machine, request.agent
        self._registry.require_stored(machine.name, self._needs_of(machine._program))
        if agent is not None:
            check_not_behind_itself(self._threads.own_call(), agent)
        if machine._program.has_children or machine._program.child_machines:
            self._database.read(lambda transaction: names.require_children(transaction, machine))
        if machine._program.stores:
            self._database.write(
                lambda transaction: stores.declare_all(transaction, machine._program.stores)
            )

    def _needs_of(self, program: Program) -> list[str]:
        """The last are kept, since finding them visits every state several times."""
        if (last := self._last_needs) is None or last[0] is not program:
            last = self._last_needs = program, task_names(program) + features_of(program)
        return last[1]

    def _resuming(self, name: str, request: StartRequest | None = None) -> RunRequest:
        return RunRequest(execution_id=self._reader.id_to_resume(name, request, self._registry))

    def _ended_here(self, run: RunRequest) -> Execution | None:
        """If this worker ended it, its last state is in hand and needn't be read back."""
        ended: EndedHere | None = run.future.result() if run.future.done() else None
        return None if ended is None else self._reader.of_state(*ended)

    def _read_back(self, name: str) -> Execution:
        """A caller may exit next, so any children that it has left running are stopped first."""
        execution = self._reader.get(name)
        if execution.ended_at is not None and self._database.has_newest_format:
            stop_descendants(self._database, self._definitions, self._clock, name)
        return execution


async def _off_loop(function: Callable[..., T], *arguments: Any) -> T:
    import asyncio

    return await asyncio.to_thread(function, *arguments)
