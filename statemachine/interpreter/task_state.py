"""Task: scheduling a call, and what follows from each way in which it can end."""

from statemachine import jsontext
from statemachine.definition.model import ResourceKind, Task
from statemachine.definition.resources import MODEL_LOOP
from statemachine.expressions import StateFailure
from statemachine.interpreter import events, loop_steps
from statemachine.interpreter.decision import Decision, StateScope, evaluate, whole_number
from statemachine.interpreter.memory_writes import fingerprint
from statemachine.interpreter.moves import call_of
from statemachine.interpreter.state import AWS, MADE_IN_THE_TURN, Call, Cursor, ExecutionState
from statemachine.interpreter.transitions import (
    HEARTBEAT_TIMEOUT,
    IN_DOUBT,
    INTERRUPTED,
    TIMEOUT,
    Failure,
    fail,
    pin_memory,
)
from statemachine.jsontext import Json

MAX_INTERRUPTIONS = 10

_WITH_TOKEN = (
    ResourceKind.CALLBACK,
    ResourceKind.APPROVAL,
    ResourceKind.ACTIVITY,
    ResourceKind.CHILD,
)
_FOR_A_WORKER = (ResourceKind.CALL, ResourceKind.CALLBACK, *MADE_IN_THE_TURN)


def run_task(
    decision: Decision, cursor: Cursor, state: Task, data: Json, scope: StateScope
) -> None:
    kind = state.resource.kind
    if (
        kind == "activity"
        and not state.mock
        and f"activity:{state.resource.name}" in decision.program.withheld
    ):
        cause = f"the activity {state.resource.text} didn't exist when the execution started"
        raise StateFailure("States.Runtime", cause)
    options: dict[str, Json] = {} if kind == "call" else {"kind": kind.value}
    if state.resource.is_served and not state.mock:
        options["role"] = AWS
    if kind in _WITH_TOKEN:
        options["token"] = token = decision.new_token()
        scope.token = None if kind is ResourceKind.CHILD else token  # only the child answers that
    if state.queue is not None and state.resource.text != MODEL_LOOP:  # only its requests wait
        options["queue"] = state.queue
    if state.answer_schema is not None:
        options["answer_schema"] = state.answer_schema
    if state.timeout_seconds is not None:
        seconds = state.timeout_seconds.evaluate(data, scope)
        options["timeout_seconds"] = whole_number(state, "TimeoutSeconds", seconds, 1)
    if state.heartbeat_seconds is not None:
        seconds = state.heartbeat_seconds.evaluate(data, scope)
        options["heartbeat_seconds"] = whole_number(state, "HeartbeatSeconds", seconds, 1)
    payload = evaluate(state.arguments, data, scope)
    if payload is not cursor.data:
        decision.check_size("payload", payload)
    pin_memory(decision, cursor, state)
    decision.emit(events.Scheduled(cursor.id, payload, state.resource.name, options or None))
    if state.mock:
        _play_mock(decision, cursor, state)
        return
    if kind in _FOR_A_WORKER:
        return
    decision.emit(events.Awaited(cursor.id))
    if kind is ResourceKind.MEMORY:
        _check_unique(decision, cursor, payload)
    elif kind is ResourceKind.EVENT and state.resource.name in decision.state.mailbox:
        decision.emit(events.Accepted(cursor.id))
    elif kind is ResourceKind.EVENT:
        decision.awaited_events.add(state.resource.name)


def _play_mock(decision: Decision, cursor: Cursor, state: Task) -> None:
    """The call ends in the decision that scheduled it, so no worker or poller ever sees it."""
    number = (decision.state.mocked_calls or {}).get(state.name, 0)
    wanted = min(number, state.mock[-1].last)  # the last response repeats
    decision.emit(events.Awaited(cursor.id))
    decision.emit(events.Mocked(cursor.id))
    answer = next((each.answer for each in state.mock if each.first <= wanted <= each.last), None)
    if answer is None:
        cause = f'its mocked response has nothing for call {number}; add the key "{number}"'
        raise StateFailure("States.Runtime", cause)
    if len(answer) == 1:
        decision.check_size("mocked result", answer[0])
        decision.emit(events.Accepted(cursor.id, answer))
    else:
        on_raised(decision, cursor, call_of(cursor), Failure(*answer))


def _check_unique(decision: Decision, cursor: Cursor, payload: Json) -> None:
    if (
        not isinstance(payload, dict)
        or "Value" not in payload
        or type(payload.get("Field")) is not str
    ):
        raise StateFailure(
            "Memory.InvalidWrite",
            f"memory:unique takes {{Field: name, Value: any}}, not {jsontext.brief(payload)}",
        )
    name, value, memory = payload["Field"], payload["Value"], decision.state.memory
    field = decision.program.memory.get(name)
    if field is None or field.type != "Set" or not isinstance(memory.fields.get(name), list):
        raise StateFailure(
            "Memory.InvalidWrite",
            f"memory:unique needs {name!r} to be a Set; declare it under the machine's Memory",
        )
    short, members = fingerprint(value, field.fingerprint), memory.members(name)
    unique = jsontext.canonical(short) not in members and jsontext.canonical(value) not in members
    edits = [["write", name, [short]]] if unique else None
    decision.emit(events.Computed(cursor.id, {"Unique": unique}, edits))


def use_answer(decision: Decision, cursor: Cursor, call: Call) -> bool:
    """End the wait if its answer has come. However the call itself ended, the answer stands."""
    if call.answer is None:
        return False
    if len(call.answer) == 1:
        decision.emit(events.Accepted(cursor.id))
    else:
        _fail_call(decision, cursor, call, Failure(*call.answer), "Failed")
    return True


def on_raised(decision: Decision, cursor: Cursor, call: Call, failure: Failure) -> None:
    if use_answer(decision, cursor, call):
        return
    if call.role in ("reader", "writer") and failure.error != INTERRUPTED:
        # The task's own error names keep matching, so that a passing fault can be retried.
        error = "States.ItemReaderFailed" if call.role == "reader" else "States.ResultWriterFailed"
        aliases = (*failure.aliases, *([failure.error] if failure.error else []))
        failure = Failure(error, f"{failure.error}: {failure.cause}", aliases, failure.members)
    _fail_call(
        decision, cursor, call, failure, "TimedOut" if failure.error == TIMEOUT else "Failed"
    )


def on_interrupted(decision: Decision, cursor: Cursor, call: Call) -> None:
    if use_answer(decision, cursor, call):
        return
    if call.rerun and call.interruptions + 1 < MAX_INTERRUPTIONS:
        decision.emit(events.Requeued(cursor.id))
        return
    what = f"{MAX_INTERRUPTIONS} times in a row" if call.rerun else "and wasn't run again"
    cause = (
        f"Task {call.name!r} was cut off {what}: its worker died or lost its lease, so it "
        f"{IN_DOUBT}. Add a Retry or a Catch for Task.Interrupted, redrive the execution once you "
        "have checked, or mark the task idempotent=True if it is safe to repeat."
    )
    _fail_call(decision, cursor, call, Failure(INTERRUPTED, cause), "Failed")


def on_timeout(decision: Decision, cursor: Cursor, call: Call) -> None:
    if use_answer(decision, cursor, call):
        return
    if call.timeout_at == cursor.next_due():
        cause = (
            f"State {cursor.state!r} took longer than its TimeoutSeconds of {call.timeout_seconds}"
        )
        failure = Failure(TIMEOUT, cause)
    else:
        cause = f"State {cursor.state!r} had no heartbeat for {call.heartbeat_seconds} seconds"
        failure = Failure(TIMEOUT, cause, (HEARTBEAT_TIMEOUT,))
    _fail_call(decision, cursor, call, failure, "TimedOut")


def listener(state: ExecutionState, name: str, sent_at: float) -> Cursor | None:
    """Who has waited longest for this event, of those whose deadline the message has beaten."""
    for cursor in state.listening.values():
        due_at = cursor.next_due()
        in_time = due_at is None or sent_at < due_at
        if cursor.phase == "awaiting" and cursor.call and cursor.call.name == name and in_time:
            return cursor
    return None


def _fail_call(decision: Decision, cursor: Cursor, call: Call, failure: Failure, how: str) -> None:
    if cursor.is_step:
        loop_steps.on_failed(decision, cursor, call, failure, "Task" + how)
    else:
        fail(decision, cursor, failure, ("Activity" if call.kind == "activity" else "Task") + how)
