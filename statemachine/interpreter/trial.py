"""A trial: one attempt at one state, with no execution around it, as TestState asks for.

It is an Express run that starts at that state, wherever that is nested, and is cut off as soon as
the state exits, backs off or fails. So every rule is the interpreter's own. A Parallel or a Map
goes as far as it would before its first branch or item, and is then given its mock.
"""

from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from typing import Literal, NamedTuple

from statemachine import jsontext
from statemachine.definition.model import Map, MockedResponse, Parallel, Program, Retryable, Task
from statemachine.errors import InvalidArgument
from statemachine.expressions import StateFailure
from statemachine.interpreter import events, fan_states, signals, transitions
from statemachine.interpreter.decide import decide
from statemachine.interpreter.decision import Decision, StoreReader
from statemachine.interpreter.inbox import Finished, Inbox, Message, Receipt, TokenStatus, deliver
from statemachine.interpreter.items import MAX_PAYLOADS_OF_ITEMS, read_items
from statemachine.interpreter.moves import call_of
from statemachine.interpreter.pace import Pace
from statemachine.interpreter.queued_calls import QueuedCall
from statemachine.interpreter.state import ROOT, ExecutionState, Fan, Origin, Status
from statemachine.interpreter.stored_form import Event
from statemachine.interpreter.taps import Tap, tapped
from statemachine.interpreter.transitions import TIMEOUT, Failure
from statemachine.jsontext import Json


class Given(NamedTuple):
    """Which state to try, and what stands in for the execution around it."""

    state: str
    variables: dict[str, Json]
    answer: list[Json] | None  # the mock: [result], or [error, cause]
    context: Json  # all of `$$`, or None for the usual one
    retries: int  # already made by whichever retrier applies
    failed_items: int  # of a Map
    reader_text: str | None  # what a Map's ItemReader reads


class Verdict(NamedTuple):
    status: Literal["SUCCEEDED", "FAILED", "RETRIABLE", "CAUGHT_ERROR"]
    exited: events.Exited | None
    failure: Failure | None
    retrier: int | None  # the one that applies, even if it has no attempts left
    delay_seconds: float | None
    variables: dict[str, Json]
    taps: Mapping[str, Tap]
    fan: Fan | None
    items_read: Json


class _NoMail:
    def changed_tokens(self) -> Sequence[TokenStatus]:
        return ()

    def final_tokens(self, token: str | None) -> Sequence[TokenStatus]:
        return ()

    def queued_calls(self) -> Sequence[QueuedCall]:
        return ()

    def final_queued_calls(self, ticket: int | None, deadline: float) -> Sequence[QueuedCall]:
        return ()

    def messages(self, event: str) -> Iterator[Message]:
        return iter(())


class _OneStep(Pace):
    """Only `Trial` lets a step begin."""

    may_step = False

    def goes_on(self, events: int, work: int) -> bool:
        may_step, self.may_step = self.may_step, False
        return may_step


class Trial:
    """Its host calls `advance` until there is a `verdict`, and makes the call that it starts."""

    def __init__(self, program: Program, origin: Origin, given: Given, stores: StoreReader) -> None:
        state, self._taps = tapped(program.states[given.state])
        if isinstance(state, Task) and given.answer is not None:
            state = replace(state, mock=(MockedResponse(0, 0, given.answer),))
        elif isinstance(state, Map):
            state = replace(state, children=None)
        program = program._replace(
            flow=program.flow._replace(start_at=state.name),
            states={state.name: state},
            timeout_seconds=None,
            reads_stores=False,  # a read that fails ends the trial, so nothing is rewound
        )
        self._defined, self._given, self._pace = state, given, _OneStep()
        self.state = ExecutionState(origin)
        self._decision = decision = Decision(
            program, self.state, origin.started_at, stores, pace=self._pace, observer=self._observe
        )
        decision.edit_context = self._edit_context
        self.verdict: Verdict | None = None
        self._failure: Failure | None = None
        self._fan: Fan | None = None
        self._items_read: Json = None
        self._selected = self._selected_bytes = 0
        decide(decision, signals.Begun(ROOT, None), go_on=False)
        decision.emit(events.Assigned(ROOT, given.variables))
        if isinstance(state, Retryable):
            self.state.root.retries = (given.retries,) * len(state.retriers)

    def advance(
        self, now: float, finished: Sequence[Finished] = (), heartbeat_at: float | None = None
    ) -> None:
        """Take a bounded step. Raises `InvalidArgument` if what is given can't be so."""
        decision, root = self._decision, self.state.root
        # Nobody gains from sitting through a Wait.
        decision.now = (root.due_at or now) if root.phase == "sleeping" else now
        beats = {call_of(root).number or 0: heartbeat_at} if heartbeat_at else None
        deliver(decision, Inbox(finished, heartbeats=beats), _NoMail(), Receipt())
        if self.verdict is not None or root.phase == "running":
            return
        if root.phase == "fanned":
            self._play_fan()
        elif root.phase == "queued":
            decide(decision, signals.Started(ROOT), go_on=False)
            if isinstance(self._defined, Map):
                self._play_reader(self._defined)
        else:
            self._pace.may_step, decision.work = True, 0
            decide(decision, signals.Proceeded(ROOT))
            self._pace.may_step = False

    def _play_reader(self, state: Map) -> None:
        assert state.reader is not None
        text, root = self._given.reader_text, self.state.root
        if text is None:  # then there is no document in which to follow an ItemsPointer
            state = replace(state, reader=state.reader._replace(config={}))
            self._decision.program = self._decision.program._replace(states={state.name: state})
        number = call_of(root).number or 0
        read = [] if text is None else text
        decide(self._decision, signals.Returned(ROOT, number, read), go_on=False)
        if self.verdict is None and state.reader and "ItemsPointer" in state.reader.config:
            self._items_read = read_items(read, state.reader.config, 0, self.state.origin.limits)

    def _play_fan(self) -> None:
        decision, root, state = self._decision, self.state.root, self._defined
        answer, failed, fan = self._given.answer, self._given.failed_items, root.fan
        assert isinstance(state, Parallel | Map) and answer is not None and fan is not None
        self._fan = fan
        try:
            selects = isinstance(state, Map) and state.item_selector and not fan.batched
            if isinstance(state, Map) and selects and fan.items and self._selected < fan.count:
                self._select_next(state, fan, fan.items[self._selected])
                return
            self._check_failed_items(fan)
            if fan.tolerated is not None and failed > fan.tolerated:
                failure = Failure(
                    "States.ExceedToleratedFailureThreshold",
                    f"{failed} of the items of {state.name!r} failed, more than it tolerates",
                )
            elif len(answer) == 1:
                transitions.finish(decision, root, state, answer[0])
                return
            else:
                failure = Failure(*answer)
            transitions.fail(decision, root, failure, f"{state.type}StateFailed")
        except StateFailure as error:
            transitions.fail_evaluation(decision, root, error)

    def _select_next(self, state: Map, fan: Fan, item: Json) -> None:
        """An execution lets go of each selected item, but a trial keeps them all, to show them."""
        selected = fan_states.select_item(
            self._decision, self.state.root, state, fan.input, self._selected, item, fan.keyed
        )
        self._selected += 1
        self._selected_bytes += jsontext.size(selected)
        allowed = MAX_PAYLOADS_OF_ITEMS * self.state.origin.limits.payload_bytes
        if self._selected_bytes > allowed:
            raise StateFailure(
                "States.DataLimitExceeded",
                f"its selected items together are over the limit of {allowed:,} bytes for a "
                "tested state; test it with fewer",
            )

    def _check_failed_items(self, fan: Fan) -> None:
        state, given = self._defined, self._given
        is_unknown = isinstance(state, Map) and state.reader and given.reader_text is None
        count = sum(map(fan.weight, range(fan.count)))
        if given.failed_items > count and not is_unknown:
            raise InvalidArgument(
                f"{given.failed_items} items can't have failed, since {state.name!r} has {count}"
            )

    def _edit_context(self, context: Json) -> Json:
        if self._given.context is not None:
            # The item is the Map's own doing: it can't be given, and an ItemSelector needs it.
            return self._given.context | ({"Map": context["Map"]} if "Map" in context else {})
        context["Execution"].pop("RedriveCount", None)
        if "RetryCount" in context["State"]:
            context["State"]["RetryCount"] = self._given.retries
        return context

    def _observe(self, state: ExecutionState, event: Event) -> None:
        if self.verdict is not None:
            return
        match event:
            case signals.Raised():
                self._failure = Failure(
                    event.error, event.cause, event.aliases, event.members or ()
                )
            case events.Failed() if not self._failure or self._failure.error != event.error:
                self._failure = Failure(event.error, event.cause)
            case events.Exited():
                self._conclude("CAUGHT_ERROR" if self._failure else "SUCCEEDED", exited=event)
            case events.BackedOff():
                self._conclude("RETRIABLE", backed_off=event)
            case events.Halted():
                self._failure = self._failure or Failure(event.error, event.cause)
                self._conclude("FAILED")
            case events.Ended():
                assert event.status == Status.TIMED_OUT
                self._failure = Failure(TIMEOUT, "A state may be tested for five minutes at most")
                self._conclude("FAILED")

    def _conclude(
        self,
        status: Literal["SUCCEEDED", "FAILED", "RETRIABLE", "CAUGHT_ERROR"],
        *,
        exited: events.Exited | None = None,
        backed_off: events.BackedOff | None = None,
    ) -> None:
        state, failure, retrier, delay = self._defined, self._failure, None, None
        if backed_off is not None:
            retrier, delay = backed_off.retrier, backed_off.due_at - self._decision.now
        elif failure is not None and isinstance(state, Retryable):
            retrier = transitions.retrier_for(state, failure)
        self.verdict = Verdict(
            status=status,
            exited=exited,
            failure=failure,
            retrier=retrier,
            delay_seconds=delay,
            variables=dict(self.state.root.variables),
            taps=self._taps,
            fan=self._fan,
            items_read=self._items_read,
        )
