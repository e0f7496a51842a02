"""`decide`: a signal goes in, and the events that follow from it come out."""

from collections.abc import Callable
from contextlib import suppress
from typing import Any

from statemachine.definition.model import Map, Mode, Parallel, Program, Retryable, Wait
from statemachine.definition.value_schemas import fault_of
from statemachine.expressions import StateFailure
from statemachine.interpreter import (
    checkpoint,
    events,
    fan_states,
    loop_steps,
    model_loop,
    signals,
    simple_states,
    task_state,
    transitions,
)
from statemachine.interpreter.decision import Decision, HistoryFull, StateScope, evaluate
from statemachine.interpreter.moves import call_of
from statemachine.interpreter.signals import Signal
from statemachine.interpreter.state import ROOT, RUNNING, Cursor, ExecutionState, Status
from statemachine.interpreter.stored_form import Event, StoredEvent, write
from statemachine.interpreter.transitions import Failure

LONGEST_RUN_SECONDS = {Mode.STANDARD: 366 * 24 * 3600, Mode.EXPRESS: 300}

_OUTCOMES = (signals.Returned, signals.Raised, signals.Interrupted)
_UNMADE = ("queued", "in_queue")
_RUN: dict[str, Callable[[Decision, Cursor, Any, Any, StateScope], None]] = {
    "Pass": simple_states.run_pass,
    "Choice": simple_states.run_choice,
    "Wait": simple_states.run_wait,
    "Succeed": simple_states.run_succeed,
    "Fail": simple_states.run_fail,
    "Task": task_state.run_task,
    "Parallel": fan_states.run_parallel,
    "Map": fan_states.run_map,
}


def decide(decision: Decision, signal: Signal, *, go_on: bool = True) -> list[Event]:
    """Add the signal and its consequences to the decision, and give them.

    Nothing comes of a call's start or outcome that isn't awaited, nor of a signal to an execution
    that has ended; `inbox` sends the other signals only when they apply. Without `go_on`, no
    further state is entered. If a store can't be read, its error is raised, and the decision and
    its state are as they were.
    """
    state, first = decision.state, len(decision.events)
    if isinstance(signal, _OUTCOMES):
        is_awaited = state.awaits_call(signal.cursor, signal.call)
    elif state.status is RUNNING:
        is_awaited = type(signal) is not signals.Started or _awaits_start(state, signal)
    else:
        is_awaited = isinstance(signal, signals.Redriven | signals.Upgraded)
    if not is_awaited:
        return []
    if not decision.program.reads_stores:
        state.checkpoint = None  # it will miss these events
        _follow(decision, signal, go_on)
        return decision.events[first:]
    kept, observed = checkpoint.keep(state), len(decision.observed)
    try:
        _follow(decision, signal, go_on)
    except Exception:
        checkpoint.rewind(state, kept)
        del decision.events[first:], decision.stored[first:], decision.observed[observed:]
        raise
    kept.events.extend((decision.now, stored) for stored in decision.stored[first:])
    return decision.events[first:]


def _awaits_start(state: ExecutionState, signal: signals.Started) -> bool:
    cursor = state.cursors.get(signal.cursor)
    return cursor is not None and cursor.phase == ("queued" if signal.at is None else "in_queue")


def start_alone(
    program: Program, state: ExecutionState, now: float, signal: signals.Started
) -> StoredEvent | None:
    """A quicker way than `decide` to start a queued call, which gives the one event.

    It gives None, and does nothing, where a start may have consequences: if it could fill the
    history, or if the state keeps a checkpoint.
    """
    if program.reads_stores or state.history_length + 2 >= state.origin.limits.history_events:
        return None
    cursor = state.queued[signal.cursor]
    stored = write(signal, state, cursor)[0]
    signal.fold(state, cursor, now)
    state.history_length, state.checkpoint = state.history_length + 1, None
    return stored


def _follow(decision: Decision, signal: Signal, go_on: bool) -> None:
    state = decision.state
    decision.open(signal)
    try:
        if type(signal) is not signals.Started:  # from which nothing follows
            cursor = _react(decision, signal)
            if cursor is not None and cursor.phase == "returned":
                _step(decision, cursor)
            ready, avoided = state.ready, decision.pace.avoided
            while go_on and ready and state.status is RUNNING and decision.goes_on():
                cursor = next(iter(ready.values()))
                if cursor.state in avoided:
                    break
                _step(decision, cursor)
    except HistoryFull:
        pass
    if state.status is RUNNING and decision.is_full():  # so that a signal always has room
        cause = (
            f"The history reached its limit of {state.origin.limits.history_events:,} events. "
            "Check for an endless loop, or raise Limits.history_events."
        )
        decision.emit(events.Ended(ROOT, None, "FAILED", "States.Runtime", cause), always=True)


def _react(decision: Decision, signal: Signal) -> Cursor | None:
    """The signal's immediate effect, and the cursor to which it may have given a result."""
    cursor = decision.state.cursors[signal.cursor]
    if type(signal) is signals.Returned and cursor.phase == "returned" and not signal.opens_loop:
        return cursor  # the commonest case, and `match` is slow
    match signal:
        case signals.Returned() if signal.opens_loop:
            try:
                model_loop.open_loop(decision, cursor)
            except StateFailure as error:
                transitions.fail_evaluation(decision, cursor, error)
        case signals.Returned() | signals.Answered():
            # An early answer waits for its call to end, which may still have memory to write.
            if cursor.phase not in ("returned", "running"):
                task_state.use_answer(decision, cursor, call_of(cursor))
        case signals.Raised():
            failure = Failure(signal.error, signal.cause, signal.aliases, signal.members or ())
            task_state.on_raised(decision, cursor, call_of(cursor), failure)
        case signals.Interrupted():
            task_state.on_interrupted(decision, cursor, call_of(cursor))
        case signals.Due() if cursor.call is not None:
            task_state.on_timeout(decision, cursor, cursor.call)
        case signals.Due():
            _wake(decision, cursor)
        case signals.Received():
            if listener := task_state.listener(decision.state, signal.name, signal.sent_at):
                decision.emit(events.Accepted(listener.id))
            return listener
        case _:
            _react_as_a_whole(decision, signal)
            return None
    return cursor


def _react_as_a_whole(decision: Decision, signal: Signal) -> None:
    match signal:
        case signals.Begun():
            _begin(decision)
        case signals.Upgraded():
            _upgrade(decision)
        case signals.Expired():
            transitions.end(decision, Status.TIMED_OUT, None, None)
        case signals.Abandoned():
            transitions.end(decision, Status.FAILED, signal.error, signal.cause)
        case signals.Stopped():
            with suppress(HistoryFull):  # their states take them, for a redrive to go on from
                for cursor_id, output, *edits in signal.outputs:
                    if edits:
                        decision.emit(events.Computed(cursor_id, output, *edits))
                    else:
                        decision.emit(events.Accepted(cursor_id, [output]))
            transitions.end(decision, Status.ABORTED, signal.error, signal.cause)


def _begin(decision: Decision) -> None:
    root = decision.state.root
    _adopt_program(decision)
    if (decision.state.deadline or 0) <= decision.now:
        transitions.end(decision, Status.TIMED_OUT, None, None)
    elif root.state:
        transitions.revive(decision, root)
    elif fault := _fault_of_unchecked_input(decision):
        cause = f"The input doesn't fit the InputSchema, which its starter didn't check: {fault}"
        transitions.end(decision, Status.FAILED, "States.Runtime", cause)
    else:
        decision.emit(events.Launched(ROOT, decision.program.flow.start_at))


def _fault_of_unchecked_input(decision: Decision) -> str | None:
    """A server of release 0.1.0 can start a registered machine, and knows no `InputSchema`."""
    origin, schema = decision.state.origin, decision.program.input_schema
    return fault_of(schema, origin.input) if origin.rules == 1 and schema is not None else None


def _adopt_program(decision: Decision) -> None:
    state, program = decision.state, decision.program
    assert state.begun_at is not None
    longest = LONGEST_RUN_SECONDS[state.origin.mode]
    seconds = min(program.timeout_seconds or longest, longest)
    decision.emit(events.Limited(ROOT, round(state.begun_at + seconds, 3)))
    if program.memory:
        draft = transitions.new_draft(decision)
        draft.initialize()
        transitions.remember(decision, state.root, draft)


def _upgrade(decision: Decision) -> None:
    state = decision.state
    if state.status is RUNNING and state.begun_at is not None:
        _adopt_program(decision)
    for cursor in list(state.cursors.values()):
        call, defined = cursor.call, decision.program.states.get(cursor.state)
        if cursor.fan and isinstance(defined, Map):
            fan_states.adopt_bounds(decision, cursor, defined, cursor.fan)
        elif cursor.selection:  # all of its items must go through one ItemSelector
            afresh = {"items": cursor.selection["items"], "selected": []}
            decision.emit(events.Paused(cursor.id, afresh))
        elif cursor.phase in _UNMADE and call and not (call.interruptions or call.token):
            # A call that hasn't been made follows the new definition, unless its token is out.
            decision.emit(events.Restarted(cursor.id))


def _wake(decision: Decision, cursor: Cursor) -> None:
    state = decision.program.states[cursor.state]
    if not isinstance(state, Wait):
        decision.emit(events.Restarted(cursor.id))
        return
    try:
        simple_states.wake(decision, cursor, state)
    except StateFailure as error:
        transitions.fail_evaluation(decision, cursor, error)


def _step(decision: Decision, cursor: Cursor) -> None:
    """Take a cursor as far as it goes within its present state."""
    state = decision.program.states[cursor.state]
    if cursor.parent is not None and cursor.is_step:
        loop_steps.run_step(decision, cursor)
        return
    try:
        if cursor.phase == "fanned":
            assert isinstance(state, Retryable) and cursor.fan is not None
            if isinstance(state, Parallel | Map):
                fan_states.advance(decision, cursor, state, cursor.fan)
            else:
                model_loop.advance(decision, cursor, state, cursor.fan)
            return
        if cursor.phase == "selecting":
            assert isinstance(state, Map)
            fan_states.go_on_selecting(decision, cursor, state)
            return
        if cursor.phase != "returned":
            if cursor.phase == "arriving":
                decision.emit(events.Entered(cursor.id, state.type))
            scope = StateScope(decision, cursor, "entry")
            data = evaluate(state.input_path, cursor.data, scope)
            _RUN[state.type](decision, cursor, state, data, scope)
        if cursor.phase == "returned":
            assert isinstance(state, Retryable)
            if isinstance(state, Map) and cursor.fan is None:
                fan_states.on_returned(decision, cursor, state)
            else:
                transitions.finish(decision, cursor, state, cursor.result)
    except StateFailure as error:
        transitions.fail_evaluation(decision, cursor, error)
