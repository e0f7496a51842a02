"""AWS's Resources that call Step Functions itself. Like `execution:*`, each commits with its step.

A child is named as StartExecution would name it, so the server finds it by its ARN.
"""

import re
import uuid
from dataclasses import replace

from statemachine import errors, jsontext
from statemachine.definition.aws_children import AWAITED, OPTIMISED, SDK
from statemachine.definition.model import Mode
from statemachine.definition.placeholders import referred_name
from statemachine.definition.value_schemas import SchemaMismatch
from statemachine.interpreter import arns
from statemachine.interpreter.decision import derive, step_key
from statemachine.interpreter.inbox import Finished
from statemachine.interpreter.signals import Returned
from statemachine.interpreter.state import ARN_PREFIX, Origin, Status
from statemachine.jsontext import Json, brief, clip
from statemachine.runtime.calls.call import CallRequest
from statemachine.runtime.calls.outcomes import failed, returned
from statemachine.runtime.children import aws_shapes, calls, rules
from statemachine.runtime.children.calls import Parent
from statemachine.runtime.starting import Start, StartRequest
from statemachine.storage.catalog.names import Target, resolve
from statemachine.storage.db.transaction import Transaction
from statemachine.storage.executions import executions
from statemachine.storage.executions.executions import NewExecution
from statemachine.storage.mail import links, map_runs, tokens
from statemachine.storage.mail.links import Link

_START = ("StateMachineArn", "Input", "Name", "TraceHeader")
# Each action's parameters, after how many of them it needs.
_PARAMETERS = {
    "startExecution": (1, _START),
    "startSyncExecution": (1, (*_START, "IncludedData")),
    "describeExecution": (1, ("ExecutionArn", "IncludedData")),
    "sendTaskSuccess": (2, ("TaskToken", "Output")),
    "sendTaskFailure": (1, ("TaskToken", "Error", "Cause")),
    "sendTaskHeartbeat": (1, ("TaskToken",)),
}
_STATUS = "Status Code: 400"
_DOCUMENTS = ("Input", "Output")


class _Refused(Exception):
    """With the code that the action's own API would give, and a message."""


def perform(transaction: Transaction, call: CallRequest, parent: Parent) -> Finished:
    now = call.services.clock.now()
    action = call.name.removeprefix(OPTIMISED).removeprefix(SDK).partition(".")[0]
    try:
        given = _parameters(action, call.payload)
        if action.startswith("start"):
            result = _start(transaction, call, given, parent, now)
        elif action == "describeExecution":
            return returned(call, _describe(transaction, given["ExecutionArn"]))
        else:
            result = _answer(transaction, call, action, given)
    except _Refused as refusal:
        code, message = refusal.args
    except SchemaMismatch as mismatch:
        code, message = "InvalidExecutionInput", str(mismatch)
    except errors.InvalidArgument as refusal:
        code, message = "Validation", str(refusal)
    else:
        return Finished(Returned(call.cursor, call.number, result), now)
    if call.name.startswith(SDK):
        return failed(call, f"Sfn.{code}Exception", clip(f"{message} (Service: Sfn, {_STATUS})"))
    cause = f"{message} (Service: AWSStepFunctions; {_STATUS}; Error Code: {code}; Proxy: null)"
    return failed(call, f"StepFunctions.{code}Exception", clip(cause))


def _parameters(action: str, payload: Json) -> dict[str, Json]:
    """A null is as good as absent."""
    needed, names = _PARAMETERS[action]
    members = payload.items() if isinstance(payload, dict) else ()
    given = {name: value for name, value in members if value is not None}
    if not {*names[:needed]} <= given.keys() <= {*names}:
        raise errors.InvalidArgument(
            f"{action} takes an object with {' and '.join(names[:needed])}, among "
            f"{', '.join(names)}; but it was given {brief(payload)}"
        )
    for name, value in given.items():
        if name not in _DOCUMENTS and not isinstance(value, str):
            raise errors.InvalidArgument(f"{name} is {brief(value)}; give text")
    return given


def _document(value: Json, origin: Origin, code: str) -> Json:
    """Text is taken to be JSON already."""
    try:
        is_text = isinstance(value, str)
        return jsontext.parse(value, nesting=origin.limits.nesting) if is_text else value
    except (jsontext.NotJson, jsontext.TooLarge) as error:
        raise _Refused(code, f"{brief(value)} is text, so it must be JSON: {error}") from None


def _named_by(arn: str, *kinds: str) -> str:
    match = arns.ARN.fullmatch(arn)
    if match is None or match[1] not in kinds or len(arn) > arns.LONGEST:
        raise _Refused(
            "InvalidArn", f"Invalid Arn: {brief(arn)}; give one like {ARN_PREFIX}:{kinds[0]}:NAME"
        )
    return match[2]


def _start(
    transaction: Transaction, call: CallRequest, given: Json, parent: Parent, now: float
) -> Json:
    origin, step = call.origin, step_key(call.origin, call.path)
    token = call.token if call.name in AWAITED else None
    is_repeated = bool(token and links.steps_with_children(transaction, parent.id, [step]))
    earlier = links.latest_of_step(transaction, parent.id, step) if is_repeated else None
    if token and earlier and calls.is_redrive_of(call, earlier):
        links.wait_again(transaction, [earlier.child_id], token, call.redrives)
        row = executions.by_id(transaction, earlier.child_id)
        assert row is not None
        return aws_shapes.started(executions.origin_of(row)[0], origin, call.name)
    request = _request(transaction, call, given, parent, now)
    child = request.origin
    calls.prepare(transaction, parent, request.machine)
    if token:
        new = calls.as_child(request, origin, step, is_first=not is_repeated)
    else:
        new = NewExecution(*request)
    child_id = executions.create(transaction, [new])[0].get(child.name)
    if child_id is None:
        row = executions.by_names(transaction, [child.name])[child.name]
        holder = executions.origin_of(row)[0]
        # An Express parent that starts over comes to its own child again.
        is_own = (holder.lineage or {}).get("start") == child.lineage["start"]
        has_same_input = jsontext.canonical(holder.input) == jsontext.canonical(child.input)
        is_same = has_same_input and holder.machine == child.machine
        if token or not (is_same and (is_own or row.status == Status.RUNNING)):
            arn = origin.localised(arns.of_execution(child))
            raise _Refused("ExecutionAlreadyExists", f"Execution Already Exists: {arn!r}")
        child = holder
    elif token:
        links.add(transaction, [Link(child_id, parent.id, step, call.redrives, token)])
    return aws_shapes.started(child, origin, call.name)


def _request(
    transaction: Transaction, call: CallRequest, given: Json, parent: Parent, now: float
) -> StartRequest:
    origin, arn = call.origin, given["StateMachineArn"]
    # A template's `!Ref X`, left unfilled, is the machine registered as X.
    referred = referred_name(arn)
    if (target := resolve(transaction, referred or _named_by(arn, "stateMachine"))) is None:
        message = f"State Machine Does Not Exist: {arn!r}"
        if referred:
            message += f"; register {referred}, or fill the placeholder with its ARN by --set"
        raise _Refused("StateMachineDoesNotExist", message)
    is_express = target.revision.mode == Mode.EXPRESS
    if call.name == SDK + "startSyncExecution" and not is_express:
        raise _Refused("StateMachineTypeNotSupported", f"{target.name!r} isn't EXPRESS")
    input_ = _document(given.get("Input", {}), origin, "InvalidExecutionInput")
    # An Express run that starts over may number its calls otherwise, but has the same paths.
    attempt = call.number if origin.mode is Mode.STANDARD else [call.attempt, input_]
    key = str(uuid.UUID(derive(origin, "start", call.path, attempt)))
    name = given.get("Name", key)
    if fault := arns.fault_of_name(name):
        raise _Refused("InvalidName", fault)
    lineage: Json = {"parent": origin.name, "start": key}
    if call.name in AWAITED:
        lineage |= {"depth": rules.depth_below(origin), "cursor": call.cursor, "by": call.name}
    named = calls.as_child_machine(transaction, parent, target, origin)
    start = Start(
        named, None, None, None, origin.limits, parent.registry, now, priority=origin.priority
    )
    unique = f"{target.name}:{name}" + (f":{key}" if is_express else "")
    request = start.request_of_child(input_, unique, origin, lineage)
    context = _context(target, name, unique) | request.origin.context
    if "TraceHeader" in given:
        context["TraceHeader"] = given["TraceHeader"]
    return request._replace(origin=replace(request.origin, context=context))


def _context(target: Target, name: str, unique: str) -> dict[str, str]:
    kind = "express" if target.revision.mode == Mode.EXPRESS else "execution"
    context = {
        "Id": f"{ARN_PREFIX}:{kind}:{unique}",
        "Name": name,
        "RoleArn": target.revision.settings["roleArn"],
        "StateMachineId": arns.of_machine(target.name),
    }
    for key, qualifier in (("Version", target.version), ("Alias", target.alias)):
        if qualifier is not None:
            context[key] = arns.of_machine(f"{target.name}:{qualifier}")
    return context


def _describe(transaction: Transaction, arn: str) -> Json:
    rest = _named_by(arn, "execution", "express")
    names = [rest, rest.partition(":")[2]]  # as the server names one, and as Python does
    if (numbers := arns.numbers_in(arn)) and (item := map_runs.child_name(transaction, *numbers)):
        names.append(item)
    for row in executions.by_names(transaction, names).values():
        if (
            _named_by(arns.of_execution(executions.origin_of(row)[0]), "execution", "express")
            == rest
        ):
            return aws_shapes.described(transaction, row)
    raise _Refused("ExecutionDoesNotExist", f"Execution Does Not Exist: {arn!r}")


def _answer(transaction: Transaction, call: CallRequest, action: str, given: Json) -> Json:
    token, now = given["TaskToken"], call.services.clock.now
    try:
        if action == "sendTaskHeartbeat":
            tokens.beat(transaction, token, now())
        elif action == "sendTaskFailure":
            tokens.answer(transaction, token, [given.get("Error"), given.get("Cause")], now)
        else:
            output = _document(given["Output"], call.origin, "InvalidOutput")
            tokens.answer(transaction, token, [output], now)
    except errors.InvalidToken as error:
        code = "TaskDoesNotExist" if re.fullmatch("[0-9a-f]{32}", token) else "InvalidToken"
        raise _Refused(code, str(error)) from None
    except (errors.TaskTimedOut, errors.TokenAlreadyAnswered) as error:
        raise _Refused("TaskTimedOut", str(error)) from None
    except errors.InvalidArgument as error:
        raise _Refused("InvalidOutput", str(error)) from None
    return {}
