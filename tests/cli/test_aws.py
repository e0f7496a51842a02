"""`--tasks aws`."""

import pytest

from tests.loopback import Server

SDK = "arn:aws:states:::aws-sdk:"


def test_it_calls_what_the_environment_allows(sm):
    sm.chain("tables", A=SDK + "dynamodb:listTables")
    sm.chain("queues", A=SDK + "sqs:listQueues")
    sm.chain("typo", A=SDK + "dynamodb:listTable")
    sm.write("aws/template.txt", "a folder with no tasks")
    with Server() as service:
        service.reply({"TableNames": ["orders"]})
        sm.env |= {"AWS_ENDPOINT_URL": service.url, "AWS_ENDPOINT_URL_DYNAMODB": service.url}
        sm.env |= {"no_proxy": "*", "STATEMACHINE_AWS_ALLOW": "dynamodb:*, s3:get*"}
        assert sm("run tables.yaml --tasks aws").json == {"TableNames": ["orders"]}
        assert "allow has no pattern" in sm("run queues.yaml --tasks aws", exits=2).err
        assert "--tasks aws" in sm("run tables.yaml", exits=2).err
        checked = sm("validate tables.yaml typo.yaml --tasks aws --json").json
    assert [len(its["warnings"]) for its in checked] == [0, 1]
    assert "did you mean 'listTables'" in checked[1]["warnings"][0]["message"]


def test_a_module_of_that_name_wins(sm):
    sm.chain("flow", A="arn:aws:states:::sns:publish")
    sm.write("aws.py", "from statemachine import task\nown = task('arn:*')(lambda _: 'own')")
    assert sm("run flow.yaml --tasks aws").json == "own"


def test_a_handlers_exception_is_shown_as_a_traceback(sm):
    sm.chain("flow", A="arn:aws:lambda:us-east-1:123456789012:function:grade")
    sm.write(
        "local.py",
        "from statemachine.tasks import aws\n"
        "services = aws(functions={'grade': lambda event, _: event['score']}, allow=[])",
    )
    done = sm("run flow.yaml --tasks local.py --quiet --json", exits=1)
    assert "Cause: 'score'\n\nTraceback (most recent call last):\n  File " in done.err
    assert 'local.py", line 2' in done.err and "stackTrace" not in done.err
    assert "stackTrace" in done.json["cause"]


def test_an_unfilled_placeholder_is_offered_an_upgrade_that_fills_it(sm):
    sm.write(
        "flow.yaml",
        """
StartAt: A
States:
  A:
    Type: Task
    Resource: arn:aws:states:::lambda:invoke
    Parameters: {FunctionName: "${Grader}", Payload: {name: "${Pupil}"}}
    OutputPath: $.Payload
    End: true
""",
    )
    sm.write(
        "local.py",
        "from statemachine.tasks import aws\n"
        "services = aws(functions={'grade': lambda event, _: event['name']}, allow=[])",
    )
    failed = sm("run flow.yaml --name it --tasks local.py --set Pupil=ann", exits=1)
    upgrade = sm.offered(failed.err, "upgrade")
    sm(upgrade.replace("DEFINITION", "flow.yaml").replace("VALUE", "grade"))
    sm(sm.offered(failed.err, "redrive"))
    assert sm(sm.offered(failed.err, "resume")).json == "ann"


PARENT = """
Triggers: {nightly: {Cron: "0 0 29 2 *"}}
StartAt: A
States:
  A:
    Type: Task
    Resource: arn:aws:states:::states:startExecution.sync:2
    Parameters: {StateMachineArn: "arn:aws:states:eu-west-1:123456789012:stateMachine:kid"}
    OutputPath: $.Output
    End: true
"""


@pytest.fixture
def family(sm):
    sm.write("parent.yaml", PARENT)
    sm.write("kid.yaml", "{StartAt: A, States: {A: {Type: Pass, Result: 7, End: true}}}")
    sm("register kid.yaml parent.yaml")


def output_by_a_worker(sm, name):
    sm("worker --tasks aws --until-idle")
    return sm(f"show {name} --json").json["output"]


@pytest.mark.parametrize("command", ["start parent", "trigger fire parent nightly"])
def test_a_start_with_aws_is_run_by_a_worker_with_aws(sm, family, command):
    started = sm(f"{command} --tasks aws --json")
    assert "will wait" not in started.err
    assert output_by_a_worker(sm, started.json["name"]) == 7


def test_a_start_of_a_name_that_has_ended_gives_no_warning(sm, family):
    sm.write("ended.yaml", PARENT)  # under a name of its own, since a process warns once for each
    sm("run ended.yaml --name e --tasks aws")
    assert "will wait" not in sm("start ended.yaml --name e").err


def test_a_firing_without_aws_names_the_flag(sm, family):
    assert "--tasks aws" in sm("trigger fire parent nightly", exits=2).err


def test_an_upgrade_with_aws_frees_a_start_without_it(sm, family):
    assert "will wait" in sm("start parent --name p").err
    assert "p: upgraded" in sm("upgrade parent.yaml p --tasks aws").out
    for flag in ("--tasks aws", ""):
        assert "p: unchanged" in sm(f"upgrade parent.yaml p {flag}").out
    assert output_by_a_worker(sm, "p") == 7


@pytest.mark.parametrize("machine", ["parent.yaml", "parent"])
def test_a_fork_starts_children_as_its_original_did(sm, family, machine):
    sm("run parent --name p --tasks aws")
    sm(f"fork p --machine {machine} --new-name f")
    assert output_by_a_worker(sm, "f") == 7


def test_a_fork_with_aws_is_run_by_a_worker_with_aws(sm, family):
    sm("run kid --name k")
    sm("fork k --machine parent.yaml --new-name f --tasks aws")
    assert output_by_a_worker(sm, "f") == 7
