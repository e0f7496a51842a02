"""The `Reader` of a SQL host: from stored rows, or a state in hand, to what callers see."""

import builtins
from collections.abc import Iterable, Iterator, Sequence
from contextlib import suppress
from typing import Any, Literal

from statemachine import jsontext
from statemachine.api.execution import Execution, Token, moment
from statemachine.api.host import EmittedRow, Selection, StartRequest
from statemachine.api.starting import NameHolder, check_same
from statemachine.clock import Clock
from statemachine.definition import Machine
from statemachine.definition.machine import hash_as_given
from statemachine.definition.model import Mode
from statemachine.errors import ExecutionNotFound, InvalidToken
from statemachine.interpreter import history
from statemachine.interpreter.state import ExecutionState, Origin, Status
from statemachine.runtime.operations import find, starting_memory
from statemachine.storage import overview, schema
from statemachine.storage.db.database import Database
from statemachine.storage.db.failures import Damaged, reading
from statemachine.storage.db.transaction import Row, Transaction, chunks
from statemachine.storage.executions import bookmarks, emitted, executions, journal, memory_versions
from statemachine.storage.executions.definitions import Definitions
from statemachine.storage.executions.filters import Filter
from statemachine.storage.executions.memory_versions import END
from statemachine.storage.mail import open_tokens
from statemachine.storage.mail.open_tokens import TokenFilter
from statemachine.tasks.registry import Registry


class SqlReader:
    def __init__(self, database: Database, definitions: Definitions, clock: Clock) -> None:
        self._database, self._definitions, self._clock = database, definitions, clock

    def get(self, name: str) -> Execution:
        execution = self._database.read(lambda t: self.of_rows(t, [find(t, name)])[0])
        with suppress(Damaged):
            _ = execution.memory  # now, so that it is of the same moment
        return execution

    def list(
        self, selection: Selection, after: str | Execution | None, limit: int
    ) -> builtins.list[Execution]:
        def read(transaction: Transaction) -> builtins.list[Execution]:
            if isinstance(after, str):
                below = find(transaction, after).id
            else:
                below = None if after is None else after._id
            rows = executions.page(transaction, Filter(*selection), below, limit)
            return self.of_rows(transaction, rows)

        return self._database.read(read)

    def count_children(self, parent: str) -> dict[str, int]:
        if not self._database.has_newest_format:
            return {}
        wanted, search = Filter(parent=parent), overview.Search()
        return self._database.read(lambda t: overview.counts(t, "status", wanted, search))

    def tokens(
        self, machine: str | None, search: str | None, after: str | None, limit: int | None
    ) -> builtins.list[Token]:
        def read(transaction: Transaction) -> builtins.list[Row]:
            start = None if after is None else open_tokens.find_position(transaction, after)
            if after is not None and start is None:
                raise InvalidToken(f"after is {after!r:.80}, which no stored task has as its token")
            wanted = TokenFilter(machine=machine, search=search)
            now = self._clock.now()
            return open_tokens.page(transaction, now, wanted, start=start, limit=limit)

        return [token_of(row) for row in self._database.read(read)]

    def machine(self, definition_hash: str) -> Machine:
        return self._database.read(lambda t: self._definitions.machine(t, definition_hash))

    def origin(self, execution: Execution) -> Origin:
        return executions.origin_of(self._database.read(lambda t: _row(t, execution)))[0]

    def ending(self, execution: Execution) -> history.Entry | None:
        row = self._database.read(lambda transaction: _row(transaction, execution))
        if row.status == Status.RUNNING:
            return None
        output, failure = (jsontext.loads(text or "null") for text in (row.output, row.failure))
        error, cause = failure or (None, None)
        return history.end_entry(row.ended_at, Status(row.status), output, error, cause)

    def memory(self, execution: Execution) -> dict[str, Any]:
        def read(transaction: Transaction) -> dict[str, Any]:
            row = _row(transaction, execution)
            if row.status != Status.RUNNING and row.memory is None:
                if (kept := memory_versions.used_by(transaction, row.id, END)) is not None:
                    return kept
                row = _row(transaction, execution)  # it has just been upgraded, or pruned
            if row.status != Status.RUNNING:
                with reading(f"the memory of execution {row.name!r}"):
                    return dict(jsontext.loads(row.memory))
            state = journal.load(transaction, row.id, executions.origin_of(row)[0]).state
            if not state.root.state:  # it hasn't begun
                return dict(starting_memory(transaction, row))
            return dict(jsontext.copy(state.memory.fields))

        return self._database.read(read)

    def state(self, execution: Execution) -> ExecutionState:
        origin = self.origin(execution)
        return self._database.read(lambda t: journal.load(t, execution._id, origin)).state

    def journal(self, execution: Execution, after: int) -> Iterator[history.Row]:
        return journal.rows(self._database, execution._id, after)

    def bookmark_before(
        self, execution: Execution, unit: Literal["entry", "event"], number: int
    ) -> history.Bookmark | None:
        return self._database.read(lambda t: bookmarks.before(t, execution._id, unit, number))

    def emitted(self, execution: Execution, first_id: int, limit: int) -> Sequence[EmittedRow]:
        def read(transaction: Transaction) -> Sequence[Row]:
            if not schema.has_newest_format(transaction):
                return ()
            return emitted.page(transaction, execution._id, first_id, limit, self._clock.now())

        return [EmittedRow(*row) for row in self._database.read(read)]

    def emitting_calls(self, execution: Execution) -> tuple[set[int], float]:
        now = self._clock.now()
        calls = self._database.read(lambda t: emitted.calls(t, execution._id, now))
        return calls, now - emitted.KEPT_SECONDS

    # For the other modules of this package that work on a SQL database.

    def is_running(self, name: str) -> bool:
        return self._database.read(lambda t: executions.status_of(t, name)) == Status.RUNNING

    def id_to_resume(self, name: str, request: StartRequest | None, registry: Registry) -> int:
        """Raises unless it is the execution that the request means, and these tasks can run it."""

        def read(transaction: Transaction) -> int:
            row = find(transaction, name)
            if request is not None:
                check_same(request, holder_of(transaction, self._definitions, row))
            if row.status == Status.RUNNING:
                needs = self._definitions.tasks(transaction, row.definition)
                registry.require_stored(row.machine, needs)
            return int(row.id)

        return self._database.read(read)

    def of_rows(self, transaction: Transaction, rows: Sequence[Row]) -> builtins.list[Execution]:
        waits: dict[int, builtins.list[Token]] = {}
        for ids in chunks([row.id for row in rows if row.status == Status.RUNNING]):
            for row in open_tokens.page(transaction, self._clock.now(), TokenFilter(ids)):
                waits.setdefault(row.execution_id, []).append(token_of(row))
        return [self.of_row(row, waits.get(row.id, ())) for row in rows]

    def of_row(self, row: Row, waits: Iterable[Token]) -> Execution:
        error, cause = jsontext.loads(row.failure) if row.failure else (None, None)
        origin = executions.origin_of(row)[0]
        # Once an answer has come, it waits only for a worker.
        waiting_on = row.waiting_on
        if waiting_on in ("worker", "repair") or (
            waiting_on in ("answer", "child", "queue") and row.has_mail
        ):
            waiting_on = None
        return Execution(
            name=row.name,
            status=Status(row.status),
            waiting_on=waiting_on,
            output=None if row.output is None else jsontext.loads(row.output),
            error=error,
            cause=cause,
            input=origin.input,
            machine_name=row.machine,
            definition_hash=row.definition,
            mode=Mode(row.mode),
            agent=row.agent,
            started_at=moment(row.started_at),
            ended_at=None if row.ended_at is None else moment(row.ended_at),
            tokens=builtins.list(waits),
            priority=origin.priority,
            labels=dict(origin.labels),
            parent=origin.parent,
            forked_from=origin.fork and origin.fork["from"],
            forked_at=origin.fork and origin.fork["at"],
            _id=row.id,
            _source=self,
            _memory=row.memory if row.waiting_on in (None, "answer") else None,
        )

    def of_state(
        self,
        execution_id: int,
        state: ExecutionState,
        definition: str,
        agent: str | None,
        ended_at: float | None,
    ) -> Execution:
        """One that was just created or has just ended here, without reading it back."""
        origin = state.origin
        return Execution(
            name=origin.name,
            status=state.status,
            output=jsontext.copy(state.output),
            error=state.error,
            cause=state.cause,
            input=jsontext.copy(origin.input),
            machine_name=origin.machine,
            definition_hash=definition,
            mode=origin.mode,
            agent=agent,
            started_at=moment(origin.started_at),
            ended_at=None if ended_at is None else moment(ended_at),
            priority=origin.priority,
            labels=dict(origin.labels),
            parent=origin.parent,
            forked_from=origin.fork and origin.fork["from"],
            forked_at=origin.fork and origin.fork["at"],
            _id=execution_id,
            _source=self,
            _memory=state.memory.fields,
        )


def holder_of(transaction: Transaction, definitions: Definitions, row: Row) -> NameHolder:
    origin = executions.origin_of(row)[0]
    definition = hash_as_given(definitions.machine(transaction, row.definition))
    return NameHolder(row.machine, origin.input, row.agent, definition, origin.fork)


def _row(transaction: Transaction, execution: Execution) -> Row:
    """Its name may since have been given to another."""
    row = executions.by_names(transaction, [execution.name]).get(execution.name)
    if row is None or row.id != execution._id:
        raise ExecutionNotFound(f"execution {execution.name!r} has been pruned")
    return row


def token_of(row: Row) -> Token:
    return Token(
        token=row.token,
        execution_name=row.name,
        state_name=jsontext.loads(row.state_name),
        payload=jsontext.loads(row.payload),
        created_at=moment(row.created_at),
        answer_schema=jsontext.loads(row.answer_schema or "null"),
        _kind=row.kind,
    )
