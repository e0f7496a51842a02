"""An engine that has `aws()` starts the children of `states:startExecution` itself."""

import json

import pytest
from click.testing import CliRunner

from statemachine import Engine, Limits, UnknownResource, task
from statemachine.api.process import Process
from statemachine.cli.app import commands
from statemachine.tasks import aws
from statemachine.testing import VirtualClock
from tests.children.test_children import Run, named
from tests.support import Pass, Task, echo, machine

SYNC = "arn:aws:states:::states:startExecution.sync:2"
GIVEN = {
    "StateMachineArn": "arn:aws:states:eu-west-1:123456789012:stateMachine:kid",
    "Input.$": "$",
}


def asking(**fields):
    return Task(SYNC, Parameters=GIVEN, OutputPath="$.Output", **fields)


def nothing_allowed():
    return aws(allow=[])


def test_it_takes_aws_to_start_one_and_a_users_task_wins(url):
    parent = machine(A=asking())
    with Engine(url, tasks=[echo]) as plain, pytest.raises(UnknownResource):
        plain.run(parent)
    with Engine(url, tasks=[echo, nothing_allowed()]) as engine:
        engine.register(named("kid", A=Task("echo")))
        assert engine.run(parent, [1], name="p").output == [1]
        assert [child.machine_name for child in engine.list(parent="p")] == ["kid"]
        engine.replay("p")
    for name, output in [(SYNC, 0), ("arn:aws:states:::states:*", 0), ("arn:aws:states:::*", [1])]:
        own = task(name)(lambda _: {"Output": 0})
        with Engine(url, tasks=[own, echo, nothing_allowed()]) as engine:
            assert engine.run(parent, [1]).output == output


def test_an_upgrade_by_an_engine_without_aws_keeps_the_meaning(url):
    with Engine(url, tasks=[nothing_allowed()]) as engine:
        engine.register(named("kid", A=Pass()))
        [token] = engine.run(machine(A=Task("approval"), B=asking()), name="p").tokens
    with Engine(url) as engine:
        engine.upgrade("p", machine(A=Task("approval"), B=asking(), C=Pass()))
        engine.send_task_success(token.token, [2])
        assert engine.resume("p").output == [2]


def test_validate_knows_it(tmp_path):
    (path := tmp_path / "parent.json").write_text(json.dumps(machine(A=asking()).to_dict()))
    checked = CliRunner().invoke(commands, ["validate", str(path), "--tasks", "aws", "--strict"])
    assert checked.exit_code == 0, checked.output


def test_aws_never_sends_a_start_to_aws():
    queued = machine(A=Task("arn:aws:states:::aws-sdk:sfn:startExecution", Queue="starts"))
    with Engine("sqlite://", tasks=[aws()]) as engine:
        assert Process(engine).lacking_tasks(queued, queued_too=True)


def test_a_trigger_starts_one_and_is_left_to_a_worker_with_aws(url, caplog):
    triggers = {"Name": "next", "Triggers": {"t": {"After": ["first"], "Input": [3]}}}
    with Engine(url, clock=VirtualClock()) as plain:
        plain.register(named("kid", A=Pass()))
        plain.register(machine(triggers, A=asking()))
        plain.run(named("first", A=Pass()))
        plain.work(until_idle=True)
        with pytest.raises(UnknownResource, match="has aws"):
            plain.triggers()[0].fire()
    assert "only a process that has aws()" in caplog.text
    with Engine(url, tasks=[nothing_allowed()], clock=VirtualClock()) as engine:
        engine.work(until_idle=True)
        assert [each.output for each in engine.list(machine="next")] == [[3]]


def test_a_description_is_held_to_the_payload_limit(make):
    engine = make(nothing_allowed(), limits=Limits(payload_bytes=10_000))
    describing = machine(A=Task("arn:aws:states:::aws-sdk:sfn:describeExecution"))
    errors = []
    for size in (4000, 6000):  # it holds both the input and the output
        engine.run(named("kid", A=Pass()), "x" * size, name=str(size))
        arn = f"arn:aws:states:eu-west-1:123456789012:execution:kid:{size}"
        errors.append(engine.run(describing, {"ExecutionArn": arn}).error)
    assert errors == [None, "States.DataLimitExceeded"]


def test_a_start_is_not_taken_for_a_repeat_of_another_machines(make):
    engine = make(nothing_allowed())
    engine.register(named("kid", A=Pass()))
    engine.start(named("other", A=Pass()), {}, name="kid:n")
    start = Task("arn:aws:states:::aws-sdk:sfn:startExecution", Parameters=GIVEN | {"Name": "n"})
    assert engine.run(machine(A=start), {}).error == "Sfn.ExecutionAlreadyExistsException"


def test_a_child_does_not_get_the_token_of_one_that_was_deleted_with_its_agent(make, url):
    engine = make(nothing_allowed())
    engine.register(named("kid", Ask=Task("approval")))
    engine.run(machine(A=Run("kid", Agent="a")), name="p")
    (first,) = engine.tokens()
    engine.send_task_failure(first.token, "No")
    engine.resume("p")
    engine.agent("a").delete()
    engine.upgrade("p", machine(A=asking()))
    engine.resume(engine.redrive("p").name)
    (second,) = engine.tokens()
    assert first.token != second.token


def test_a_childs_long_error_is_shortened_before_its_short_cause(make):
    engine = make(nothing_allowed())
    engine.register(named("kid", A={"Type": "Fail", "ErrorPath": "$.error", "Cause": "why"}))
    cause = engine.run(machine(A=asking()), {"error": "x" * 90_000}).cause
    assert len(cause) <= 32_768 and json.loads(cause)["Cause"] == "why"


@pytest.mark.parametrize("how", ["start", "start_many"])
def test_a_start_without_aws_says_once_what_it_will_wait_for(make, caplog, how, request):
    parent = machine({"Name": request.node.name}, A=asking())
    make(task(SYNC)(lambda _: 0)).start(parent)
    assert not caplog.records
    for _ in range(2):
        getattr(make(), how)(parent, [1])
    assert caplog.text.count("will wait for a worker that has a task of that name") == 1
