"""The `Host` that keeps executions in SQLite or PostgreSQL, and runs them with our own worker."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, TypeVar

import sqlalchemy as sa

from statemachine import jsontext
from statemachine.api.execution import Execution
from statemachine.api.host import Selection, StartRequest
from statemachine.api.sql_agents import SqlAgent
from statemachine.api.sql_children import stop_descendants
from statemachine.api.sql_queues import SqlQueue, queue_names
from statemachine.api.sql_reading import SqlReader, holder_of
from statemachine.api.sql_running import SqlRunner
from statemachine.api.sql_triggers import SqlTriggers
from statemachine.api.starting import NameHolder, check_same
from statemachine.api.store import StoreSummary
from statemachine.clock import Clock
from statemachine.definition import Machine, renamed
from statemachine.errors import InvalidArgument
from statemachine.interpreter.history import Row
from statemachine.interpreter.memory import Memory
from statemachine.interpreter.state import ExecutionState
from statemachine.jsontext import Json
from statemachine.limits import Limits
from statemachine.runtime import operations
from statemachine.runtime.agent_warnings import warn_of_ignored_memory, warn_of_late_redrive
from statemachine.runtime.starting import Named
from statemachine.runtime.triggers.starts import Starter
from statemachine.storage import agent_summaries, stores
from statemachine.storage.catalog import catalog, names
from statemachine.storage.db.database import Database
from statemachine.storage.db.transaction import Transaction
from statemachine.storage.executions import executions, journal, pruning, turns
from statemachine.storage.executions.definitions import Definitions
from statemachine.storage.executions.executions import NewExecution
from statemachine.storage.executions.filters import Filter
from statemachine.storage.mail import messages, tokens
from statemachine.storage.opening import Location, open_database
from statemachine.storage.queues import settings as queue_settings
from statemachine.tasks.registry import Registry
from statemachine.telemetry import hooks as telemetry

__all__ = ["Location", "SqlHost"]

T = TypeVar("T")


class SqlHost:
    def __init__(
        self,
        location: Location,
        registry: Registry,
        clock: Clock,
        limits: Limits,
        concurrency: int,
        lease_seconds: float,
    ) -> None:
        self.database = open_database(location)
        self.definitions = Definitions(has_own_loop=registry.has_own_loop)
        self.label = self.database.label
        self.reader = SqlReader(self.database, self.definitions, clock)
        self.runner = SqlRunner(
            self.database,
            self.definitions,
            self.reader,
            registry,
            clock,
            limits,
            concurrency,
            lease_seconds,
        )
        starter = Starter(self.definitions, registry, limits)
        self.triggers = SqlTriggers(self.database, self.reader, starter, clock, self.runner.hint)
        self._clock, self._limits = clock, limits

    def start(self, requests: Sequence[StartRequest], connection: object) -> list[Execution]:
        return self._start(requests, connection, None)

    def fork(self, prepare: Callable[[], tuple[StartRequest, Row]]) -> Execution:
        request, first_row = prepare()
        return self._start([request], None, first_row)[0]

    def _start(
        self, requests: Sequence[StartRequest], connection: object, first_row: Row | None
    ) -> list[Execution]:
        machine, new = requests[0].machine, [NewExecution(*request) for request in requests]
        is_last_write = first_row is None and not machine._program.queues

        def write(transaction: Transaction) -> tuple[list[Execution], list[NewExecution]]:
            # The caller's transaction isn't ours to roll back, so a clash must be found first.
            if connection is not None and len(requests) > 1:
                _check_names(transaction, self.definitions, requests)
            names.require_children(transaction, machine)
            stores.declare_all(transaction, machine._program.stores)
            self.definitions.store(transaction, machine)
            ids, memory_ignored, _ = executions.create(
                transaction, new, is_last_write=is_last_write
            )
            if first_row is not None and ids:
                journal.append_locked(transaction, ids[requests[0].origin.name], 1, first_row)
            if connection is None:  # a caller's long transaction mustn't hold a queue's lock
                queue_settings.seed(transaction, machine._program.queues)
            # They share one agent and one memory, which is ignored only if none of them took it.
            unused = memory_ignored if len(memory_ignored) == len(ids) else []
            return self._started(transaction, requests, ids), unused

        started, unused = self.write(write, connection)
        if unused:
            warn_of_ignored_memory(unused[0].origin.name, unused[0].agent)
        if connection is None:
            self.definitions.committed(machine)
        return started

    def _started(
        self, transaction: Transaction, requests: Sequence[StartRequest], created: dict[str, int]
    ) -> list[Execution]:
        """For each request, the execution that it created or the same one that had its name."""
        # The first request of a new name needn't be read back, unless it may wait for its agent.
        ids = [created.pop(r.origin.name, None) if r.agent is None else None for r in requests]
        others = [request for request, id_ in zip(requests, ids, strict=True) if id_ is None]
        read = self._holders(transaction, others) if others else {}

        def unstarted(execution_id: int, request: StartRequest) -> Execution:
            state = ExecutionState(request.origin, memory=Memory(request.memory))
            return self.reader.of_state(execution_id, state, request.machine.hash, None, None)

        return [
            read[request.origin.name] if id_ is None else unstarted(id_, request)
            for request, id_ in zip(requests, ids, strict=True)
        ]

    def _holders(
        self, transaction: Transaction, requests: Sequence[StartRequest]
    ) -> dict[str, Execution]:
        """By name. Raises unless each is the execution that its request means."""
        rows = executions.by_names(transaction, [request.origin.name for request in requests])
        for request in requests:
            check_same(request, holder_of(transaction, self.definitions, rows[request.origin.name]))
        return {e.name: e for e in self.reader.of_rows(transaction, list(rows.values()))}

    def register(self, machine: Machine) -> bool:
        now = self._clock.now()
        return self.database.write(lambda t: names.register(t, self.definitions, machine, now))

    def unregister(self, name: str) -> bool:
        return self.database.write(lambda transaction: names.unregister(transaction, name))

    def machines(self) -> list[Machine]:
        rows = self.database.read(lambda t: catalog.machine_page(t, None, None))
        found = (renamed(self.reader.machine(row.definition), row.name) for row in rows)
        return sorted(found, key=lambda machine: machine.name)

    def named(self, text: str) -> Named | None:
        if (target := self.database.read(lambda t: names.resolve(t, text))) is None:
            return None
        revision = target.revision
        machine = renamed(self.reader.machine(revision.definition), target.name)
        return Named(machine, revision.mode, revision.id, revision.from_client)

    def answer(self, token: str, answer: list[Json]) -> str:
        return self.write(lambda t: tokens.answer(t, token, answer, self._clock.now))

    def heartbeat(self, token: str) -> None:
        self.write(lambda transaction: tokens.beat(transaction, token, self._clock.now()))

    def send(
        self, name: str, event: str, payload: Json, message_id: str | None, connection: object
    ) -> None:
        self.write(
            lambda t: messages.send(t, name, event, payload, message_id, self._clock.now()),
            connection,
            repeatable=message_id is not None,
        )

    def stop(self, name: str, error: str | None, cause: str | None) -> None:
        if stopped := self._operate(operations.stop, name, error, cause):
            telemetry.observe_stop(stopped, self._clock.now())
            if self.database.has_newest_format:
                stop_descendants(self.database, self.definitions, self._clock, name)

    def redrive(self, name: str, dry_run: bool) -> None:
        with self.warning_if_passed(name):
            self._operate(operations.redrive, name, dry_run, repeatable=False)

    @contextmanager
    def warning_if_passed(self, name: str) -> Iterator[None]:
        """Around a redrive. It warns unless that is refused, but counts first, with no lock."""

        def read(transaction: Transaction) -> tuple[str | None, int]:
            row = operations.find(transaction, name)
            return row.agent, turns.later_runs(transaction, row)

        agent, later_runs = self.database.read(read)
        yield
        if later_runs:
            warn_of_late_redrive(name, agent, later_runs)

    def upgrade(self, name: str, machine: Machine, dry_run: bool) -> None:
        self._operate(operations.upgrade, name, machine, dry_run)

    def prune(self, ended_before: float, selection: Selection, dry_run: bool) -> int:
        conditions = self.database.read(Filter(*selection).conditions)
        if dry_run:
            return self.database.read(lambda t: pruning.count(t, ended_before, conditions))
        return pruning.prune(self.database, ended_before, conditions)

    def store(self, name: str) -> "SqlStore":
        return SqlStore(self.database, name)

    def agent_names(self) -> list[str]:
        return sorted(self.database.read(agent_summaries.names))

    def agent(self, name: str) -> SqlAgent:
        clock, limits = self._clock, self._limits
        return SqlAgent(name, self.database, self.definitions, self.reader, clock, limits)

    def queue_names(self) -> list[str]:
        return self.database.read(queue_names)

    def queue(self, name: str) -> SqlQueue:
        return SqlQueue(self.database, name, self.runner.hint)

    def write(
        self,
        work: Callable[[Transaction], T],
        connection: object = None,
        *,
        repeatable: bool = True,
    ) -> T:
        """A change that may give a worker something to do, in the caller's transaction if given."""
        if connection is not None and (joined := self.database.join(_connection_of(connection))):
            return work(joined)
        result = self.database.write(work, repeatable=repeatable)
        self.runner.hint()
        return result

    def _operate(
        self, operation: Callable[..., T], name: str, *arguments: Any, repeatable: bool = True
    ) -> T:
        return self.write(
            lambda t: operation(t, self.definitions, name, self._clock.now(), *arguments),
            repeatable=repeatable,
        )


class SqlStore:
    """A `StoreSource`. Each method is a transaction of its own."""

    def __init__(self, database: Database, name: str) -> None:
        self._database, self._name = database, name

    def summary(self) -> StoreSummary:
        row = self._database.read(lambda transaction: stores.settings(transaction, self._name))
        if row is None:
            return StoreSummary(self._name, 0, stores.DEFAULT_MAX_KEYS, stores.DEFAULT_EVICTION)
        return StoreSummary(self._name, row.key_count, row.max_keys, row.eviction)

    def read(self, key: str | None) -> dict[str, Json]:
        return self._database.read(lambda transaction: stores.read(transaction, self._name, key))

    def put(self, key: str, value: Json) -> None:
        if len(jsontext.dumps(key)) > stores.MAX_KEY_BYTES:
            raise InvalidArgument(f"the key is over {stores.MAX_KEY_BYTES} bytes; use a hash of it")
        self._change(lambda store: store.put(key, value))

    def clear(self) -> None:
        self._change(lambda store: store.clear())

    def configure(self, max_keys: int | None, eviction: str | None) -> None:
        self._change(lambda store: store.configure(max_keys, eviction))

    def _change(self, change: Callable[[stores.LockedStore], None]) -> None:
        self._database.write(lambda t: change(stores.LockedStore.lock(t, self._name)))


def _check_names(
    transaction: Transaction, definitions: Definitions, requests: Sequence[StartRequest]
) -> None:
    """Against the stored executions, and against each other."""
    holders = {
        r.origin.name: NameHolder(r.origin.machine, r.origin.input, r.agent, r.machine.hash)
        for r in reversed(requests)
    }
    for name, row in executions.by_names(transaction, list(holders)).items():
        holders[name] = holder_of(transaction, definitions, row)
    for request in requests:
        check_same(request, holders[request.origin.name])


def _connection_of(given: object) -> sa.Connection:
    connection = given if isinstance(given, sa.Connection) else getattr(given, "connection", None)
    if callable(connection):
        connection = connection()
    if not isinstance(connection, sa.Connection):
        raise InvalidArgument(
            f"connection is a {type(given).__name__}; give a SQLAlchemy Connection or Session "
            "(from async code, inside its run_sync)"
        )
    return connection
