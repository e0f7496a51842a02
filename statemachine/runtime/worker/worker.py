"""A worker's turn: take what was posted, look at the database, then decide, commit and act."""

import logging
import math
from collections import deque
from contextlib import suppress

from statemachine.errors import InvalidOperation
from statemachine.logs import log
from statemachine.runtime.calls import outcomes
from statemachine.runtime.calls.call import (
    CallBegan,
    CallEnded,
    CallRequest,
    CallRolledBack,
    Emitting,
    Heartbeat,
)
from statemachine.runtime.worker.calls import Calls
from statemachine.runtime.worker.committer import Committer
from statemachine.runtime.worker.config import Transactions, WorkerConfig
from statemachine.runtime.worker.creating import Creator
from statemachine.runtime.worker.deciding import Decider
from statemachine.runtime.worker.dispatching import Dispatcher
from statemachine.runtime.worker.emissions import Emissions
from statemachine.runtime.worker.executions import OwnedExecutions
from statemachine.runtime.worker.failures import Failures, as_failure
from statemachine.runtime.worker.granting import Granter
from statemachine.runtime.worker.held_calls import HeldCalls
from statemachine.runtime.worker.leases import Leases
from statemachine.runtime.worker.loading import Loader
from statemachine.runtime.worker.messages import (
    CallWaits,
    Close,
    Hint,
    Post,
    StepDecided,
    Withdraw,
)
from statemachine.runtime.worker.owned import DECIDING
from statemachine.runtime.worker.parked import ParkedStates
from statemachine.runtime.worker.poller import Poller
from statemachine.runtime.worker.requests import Request, Requests, RunRequest
from statemachine.runtime.worker.slots import Slots
from statemachine.runtime.worker.transactional import TransactionalCalls
from statemachine.storage.db.failures import DatabaseFailure
from statemachine.storage.scheduling.due import DueWork

# At committing the results in hand when closing, as one may find its fence moved or a row locked.
_LAST_ATTEMPTS = 3


class Worker:
    """`turn` is for one thread at a time. Any may use the other public members."""

    def __init__(self, config: WorkerConfig) -> None:
        self._config = config
        self._posts: deque[Post] = deque()
        self.post = self._posts.append
        self.closed = False
        transactions = self._transactions = Transactions(config)
        requests = self._requests = Requests()
        slots = self._slots = Slots(config)
        calls = self._calls = Calls(config, requests, slots, self.post)
        executions = self._executions = OwnedExecutions(slots, calls, config.monotonic)
        held = self._held = HeldCalls(config, transactions, requests, slots, self.post)
        leases = self._leases = Leases(config, executions, held)
        failures = self._failures = Failures(config, requests, executions, leases)
        emissions = self._emissions = Emissions(config, transactions, failures, leases.owner)
        due = DueWork(config.registry.can_run)
        parked = self._parked = ParkedStates()
        dispatcher = self._dispatcher = Dispatcher(
            config, transactions, requests, executions, slots, leases, held, due
        )
        poller = Poller(config, transactions, requests, executions, slots, leases, due, dispatcher)
        self._poller = poller
        self._loader = Loader(config, transactions, executions, leases, failures, due, parked)
        decider = self._decider = Decider(config, transactions, executions, failures)
        creator = self._creator = Creator(config, transactions, requests, executions, leases)
        granter = self._granter = Granter(
            config, requests, executions, slots, calls, poller, decider
        )
        self._committer = Committer(
            config,
            transactions,
            requests,
            executions,
            slots,
            calls,
            leases,
            failures,
            poller,
            parked,
            creator,
            granter,
            emissions,
        )
        self._transactional = TransactionalCalls(
            config,
            transactions,
            executions,
            slots,
            calls,
            leases,
            failures,
            decider,
            self._committer,
        )

    @property
    def owner(self) -> str:
        """Its name on its leases."""
        return self._leases.owner

    @property
    def wants_hints(self) -> bool:
        return self._poller.is_watching

    @property
    def outage_since(self) -> float | None:
        """In real time, since when every turn has failed on the database."""
        return self._failures.outage_since

    def turn(self) -> float:
        """Do what can be done now. Gives the seconds until the next turn, if nothing is posted."""
        config, requests, transactional = self._config, self._requests, self._transactional
        try:
            self._receive_all()
            real_now = config.monotonic()
            if requests.closing and (real_now >= requests.close_by or not self._has_work_in_hand()):
                self._shut_down()
                return math.inf
            transactional.commit_returned()  # first, since they hold locks
            if not self._seconds_without_writing(real_now):
                self._report_queued_calls()
                if self._held.in_doubt or (self._dispatcher.has_backlog and self._slots.free > 0):
                    self._poller.hint()
                if self._poller.poll_if_due():
                    self._tidy_up(real_now)
            if seconds := self._seconds_without_writing(real_now):
                return min(seconds, requests.close_by - real_now)
            if self._held.by_id:
                self._held.launch_claimed()
            self._loader.load_pending(real_now)
            # Before the time is read, or an agent's turn could begin before its last had ended.
            self._creator.prepare(real_now)
            # The time is read before the last posts, so no call that beat a deadline is missed.
            now = config.clock.now()
            self._receive_all()
            self._report_queued_calls()
            self._executions.fire_timers(now)
            self._decider.decide_pending(now, real_now)
            transactional.take_slots_again(real_now)
            self._committer.commit_decided(now, real_now)
            if self._emissions.pending:
                self._emissions.write_if_due()
            if self._calls.awaiting_transaction:
                transactional.begin_waiting()
        except Exception as error:
            self._on_failure(error)
            return 0
        if self._failures.outage_since is not None and not self._executions.has_doubts():
            self._failures.end_outage()
        return self._seconds_to_next_turn()

    def renew_leases(self) -> None:
        """For another thread, while a turn is taking long."""
        with suppress(DatabaseFailure):  # the turn will meet that too, and report it
            self._config.database.write(self._leases.renew, bounds=self._transactions.bounds)

    def before_fork(self) -> None:
        """A child that inherits an open SQLite file takes no lock of its own, and loses commits."""
        if self._config.database.dialect.one_writer:
            self._transactions.disconnect()

    def finish_requests(self) -> None:
        """Once it is closed, let every caller go, even one whose request it never heard."""
        for message in list(self._posts):
            if isinstance(message, Request):
                self._requests.add(message)
        self._requests.finish_all()

    # What is posted

    def _receive_all(self) -> None:
        while self._posts:
            if type(message := self._posts.popleft()) is CallEnded:  # most are, and `match` is slow
                self._on_call_ended(message)
            else:
                self._receive(message)

    def _receive(self, message: Post) -> None:
        match message:
            case StepDecided(step):
                self._decider.on_decided(step)
            case Request():
                self._on_request(message)
            case Hint():
                self._poller.hint()
            case Heartbeat(request, at):
                if call := self._calls.find(request):
                    call.beat(at)
                self._held.on_heartbeat(request, at)
            case Emitting(request, _):
                if (call := self._calls.find(request)) and call.execution.id is not None:
                    self._emissions.on_emitting(message, call.execution.id)
                    call.execution.note_emitted(request.repeat_key)
                elif held := self._held.find(request):
                    self._emissions.on_emitting(message, held.execution_id)
            case CallBegan(request):
                self._held.on_began(request)
            case CallRolledBack(request, failure):
                if call := self._calls.code_ended(request):
                    self._transactional.on_rolled_back(call, failure)
            case CallWaits(request, awaited, begins):
                if holder := self._calls.find(request) or self._held.find(request):
                    (self._slots.lend if begins else self._slots.take_back)(holder, awaited)
                    self._poller.hint()
            case Withdraw(request):
                self._requests.withdraw(request)
                self._reconsider_for(request)
            case Close():
                self._on_close(message)

    def _on_call_ended(self, message: CallEnded) -> None:
        if message.request.is_queued:
            self._held.on_ended(message)
        elif call := self._calls.code_ended(message.request):
            call.end(message)
            if call.transaction is not None:
                self._transactional.on_ended(call)
            else:
                self._executions.mark_pending(call.execution)

    def _on_request(self, request: Request) -> None:
        for running, execution_id in self._on_loops() if request.blocked_loop else ():
            concerned = not isinstance(request, RunRequest) or request.execution_id == execution_id
            if concerned and running.loop is request.blocked_loop:
                advice = "use await engine.run_async(...) or work_async()"
                blocked = f"this would block the loop that task {running.name!r} is running on"
                request.finish(error=InvalidOperation(f"{blocked}; {advice}"))
                return
        self._requests.add(request)
        if isinstance(request, RunRequest) and request.execution_id is None:
            self._poller.poll_soon()
        else:
            self._reconsider_for(request)

    def _reconsider_for(self, request: Request) -> None:
        """Calls may now be wanted that weren't, or the reverse."""
        self._poller.hint()
        if not isinstance(request, RunRequest):
            self._executions.mark_all_pending()
        elif request.execution_id in self._executions.by_id:
            self._executions.reconsider(self._executions.by_id[request.execution_id])

    def _on_close(self, close: Close) -> None:
        self._requests.close(self._config.monotonic() + close.grace_seconds, close.blocked_loop)
        self._executions.mark_all_pending()
        for request, _ in self._on_loops():
            if request.loop is close.blocked_loop:  # it can't finish while its loop waits for us
                message = f"Closing from its loop cuts off task {request.name!r}; use async with"
                log(logging.WARNING, request.origin.name, request.state_name, message)
                request.cancel()
                self._on_call_ended(CallEnded(request, outcomes.interrupted(request), None))

    def _on_loops(self) -> list[tuple[CallRequest, int | None]]:
        return self._calls.on_loops() + self._held.on_loops()

    # The rest of a turn

    def _report_queued_calls(self) -> None:
        if self._held.by_id and self._emissions.pending:
            self._emissions.write_for(self._held.with_outcomes())
        if self._held.by_id and self._held.report(self.owner):
            self._poller.hint()

    def _seconds_without_writing(self, real_now: float) -> float:
        """While a task has SQLite's lock, in an outage, and while a late owner gets its chance."""
        until = max(self._failures.retry_at, self._leases.quiet_until)
        return self._transactional.seconds_blocked() or max(until - real_now, 0)

    def _tidy_up(self, real_now: float) -> None:
        """What needs doing about as often as a poll."""
        for request, _ in self._on_loops():
            if request.loop is not None and request.loop.is_closed():  # without cancelling it
                self.post(CallEnded(request, outcomes.interrupted(request), None))
        for execution in self._slots.waiting_for_threads():
            self._executions.mark_pending(execution)  # so that in time it is left to other workers
        self._parked.expire(real_now)
        self._held.expire(real_now)
        self._emissions.keep_up()

    def _has_work_in_hand(self) -> bool:
        return bool(self._executions.by_id or self._requests.new or self._held.wanted)

    def _seconds_to_next_turn(self) -> float:
        config, executions, poller = self._config, self._executions, self._poller
        if self._slots.can_grant() or (self._requests.closing and not self._has_work_in_hand()):
            return 0
        real_now, now = config.monotonic(), config.clock.now()
        due_at = min(executions.fire_timers(now) or math.inf, poller.due_at)
        wake_at = min(poller.poll_at, self._requests.close_by, self._transactional.next_turn_at())
        if self._held.by_id or self._held.in_doubt:
            wake_at = min(wake_at, self._held.next_turn_at(real_now))
        if self._emissions.pending:
            wake_at = min(wake_at, self._emissions.write_at)
        if self._requests.new:
            wake_at = min(wake_at, self._creator.next_turn_at())
        for execution in executions.pending:
            wake_at = min(wake_at, execution.setbacks.not_before)
        if due_at <= now or not config.is_virtual:
            wake_at = min(wake_at, real_now + due_at - now)
        if blocked := self._transactional.seconds_blocked():  # a deadline of its own may be sooner
            wake_at = min(wake_at, real_now + blocked)
        return max(wake_at - real_now, 0)

    def _on_failure(self, error: Exception) -> None:
        self._transactions.disconnect()
        self._failures.on_outage(as_failure(error))
        self._poller.hint()

    # Closing

    def _shut_down(self) -> None:
        try:
            self._commit_results_in_hand()
        except Exception as error:
            self._on_failure(error)
        with suppress(DatabaseFailure):  # the outcomes matter more
            self._emissions.write_for(self._held.with_outcomes())
        try:
            self._held.leave(self.owner)
        except Exception as error:
            self._on_failure(error)
        may_hold_leases = bool(self._executions.by_id) or self._failures.outage_since is not None
        for execution in self._executions:
            self._executions.release(execution)
        try:
            with self._transactions.open() as transaction:
                self._leases.leave(transaction, may_hold_leases=may_hold_leases)
                transaction.commit()
        except DatabaseFailure as failure:  # the others will have to wait for our leases to end
            log(logging.WARNING, None, None, str(failure))
        self._transactions.disconnect()
        self.closed = True

    def _commit_results_in_hand(self) -> None:
        executions = self._executions
        self._granter.stop()
        for execution in executions:
            for call in list(execution.calls.values()):
                if call.finished is None:
                    self._calls.drop(call)  # which also frees SQLite's lock, if it had that
        self._transactional.commit_returned()
        self._transactional.abort_undecided()
        # Steps that other threads have decided go first, as they may lack the latest results.
        self._committer.commit_decided(self._config.clock.now(), math.inf)
        for execution in executions:
            if execution.life is DECIDING and execution.calls:
                executions.distrust(execution)
            elif execution.calls:
                executions.mark_pending(execution)
            else:
                executions.clear_pending(execution)
        for _ in range(_LAST_ATTEMPTS):
            self._loader.load_pending(math.inf)
            self._creator.prepare(self._config.monotonic())
            now, real_now = self._config.clock.now(), self._config.monotonic()
            self._decider.decide_pending(now, real_now, last=True)
            self._committer.commit_decided(now, math.inf)
            if not any(execution.calls for execution in executions.pending):
                return
