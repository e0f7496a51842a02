"""A real worker of release 0.1.0, which was already running when its database was migrated."""

import compileall
import io
import json
import os
import subprocess
import sys
import tarfile
from pathlib import Path

import pytest

from statemachine import Engine, Machine, UnknownResource, task
from statemachine.definition.aws_form import aws_form
from statemachine.definition.mocked_form import mocked_form
from statemachine.definition.model import MockedResponse
from statemachine.interpreter.features import FEATURES, features_of
from statemachine.tasks import aws, llm
from tests.children.test_children import Run, named
from tests.children.test_map_children import Children
from tests.model_loop.shop import helper, told
from tests.model_server import Reply
from tests.support import PATIENCE, Map, Pass, Task, events, flow, machine, sql, until, working

RELEASE = "86a6a8a"
ASKING = {"Model": "small", "Prompt": "Hi"}
WORKER = """
import sys
from statemachine import Engine, task

@task
def held(_, ctx):
    ctx.memory["log"].append("task")
    print("called", flush=True)
    sys.stdin.readline()

tasks = [task(name)(lambda _: "old") for name in ("who", "only_old", "llm:chat", "llm:agent")]
engine = Engine(sys.argv[1], tasks=[held, *tasks])
print(hasattr(engine, "register"), flush=True)
engine.work()
"""
OWN_AGENT = """
import json, sys
from statemachine import Engine, Machine, task

with Engine(sys.argv[1], tasks=[task("llm:agent")(lambda payload: "old")]) as engine:
    for name, definition in json.load(sys.stdin).items():
        for number in (1, 2):
            engine.start(Machine.from_dict(definition), name=f"{name}-{number}", agent=name)
        engine.resume(f"{name}-1")
"""
STARTER = """
import json, sys
from statemachine import Engine, Machine

with Engine(sys.argv[1]) as engine:
    engine.start(Machine.from_dict(json.load(sys.stdin)), name="it")
"""
STOPPER = """
import sys
from statemachine import Engine, StorageError

with Engine(sys.argv[1]) as engine:
    print(flush=True)
    for name in sys.stdin:
        try:
            print(engine.stop(name.strip()).status.value, flush=True)
        except StorageError as error:
            print(repr(error), flush=True)
"""
PRUNER = """
import sys
from statemachine import Engine

with Engine(sys.argv[1]) as engine:
    print(flush=True)
    print(engine.prune(0, machine=sys.stdin.read()))
"""
ANSWERER = """
import sys
from statemachine import Engine, StorageError

with Engine(sys.argv[1]) as engine:
    print(flush=True)
    try:
        engine.send_task_success(sys.stdin.read(), "not a number")
    except StorageError as error:
        print(error)
    # As its server starts a registered machine: from the stored definition, which it doesn't check.
    stored = engine._machine(engine.get("asked").definition_hash)
    engine.start_many(stored, ["a", 7], names=["fits", "misfit"])
"""


@pytest.fixture(scope="session")
def release(tmp_path_factory):
    command = ["git", "archive", RELEASE, "statemachine", "schemas"]
    try:
        archive = subprocess.check_output(command, cwd=Path(__file__).parents[2])
    except (OSError, subprocess.CalledProcessError):
        pytest.skip(f"git doesn't have the commit {RELEASE}, which is release 0.1.0")
    folder = tmp_path_factory.mktemp("release")
    with tarfile.open(fileobj=io.BytesIO(archive)) as files:
        files.extraction_filter = getattr(tarfile, "data_filter", None)
        files.extractall(folder)
    compileall.compile_dir(folder, quiet=2)  # once, and not in each of its processes
    return folder


def run_by(release, program, url):
    environment = os.environ | {"PYTHONPATH": str(release)}
    pipes = {"stdin": subprocess.PIPE, "stdout": subprocess.PIPE}
    command = [sys.executable, "-c", program, url]
    return subprocess.Popen(command, cwd=release, env=environment, **pipes)


@pytest.fixture
def old_worker(release, url):
    with run_by(release, WORKER, url) as worker:
        try:
            assert worker.stdout.readline() == b"False\n", "it isn't the old release"
            yield worker
        finally:
            worker.kill()


def needing_features():
    """By name. The old worker has every task of these, so only a feature can keep it away."""
    batching = {
        "ItemSelector": {"n.$": "$$.Map.Item.Value"},
        "ItemBatcher": {"MaxItemsPerBatch": 2},
    }
    steps = {
        "run": Run("kid"),
        "start": Run("kid", "execution:start"),
        "send": Task("execution:send", Parameters={"Name": "waiter", "Event": "go"}),
        "map": Children(states={"Item": Task("who", ResultPath=None)}),
        "express-map": Children("EXPRESS", states={"Item": Task("who")}),
        "batched": Map(flow(Item=Task("who")), **batching),
        "queued": Task("who", Queue="partner"),
    }
    first = Task("who", ResultPath=None)
    distributed = Map(flow(Item=Pass()) | {"ProcessorConfig": {"Mode": "DISTRIBUTED"}})
    return {name: machine(A=first, B=step) for name, step in steps.items()} | {
        "only-queued": machine(A=Task("who", Queue="partner")),  # its own worker needs no task
        "as-on-aws": aws_form(machine(A=distributed), ["who"], lambda _: None),
        "mocked": mocked_form(machine(A=Task("who")), {"A": (MockedResponse(0, 0, ["mock"]),)}),
        "declares": machine({"Queues": {"unused": {"Concurrency": 1}}}, A=Task("who")),
        "changes": machine({"MemoryStorage": "CHANGES"}, A=Task("who")),
        "labelled": machine({"Labels": {"team": "a"}}, A=Task("who")),
        "checks-input": machine({"InputSchema": {"type": "array"}}, A=Task("who")),
        "checks-answer": machine(
            A=Task("who.waitForTaskToken", Parameters={"t.$": "$$.Task.Token"}, AnswerSchema={})
        ),
        # Neither has tools, and the first doesn't show its payload. A user's task has their name.
        "loop": machine(A=Pass(Result=ASKING), B=Task("llm:agent")),
        "written-loop": machine({"MemoryStorage": "WHOLE"}, A=Task("llm:agent", Parameters=ASKING)),
        "triggered": machine(
            {"Name": "next", "Triggers": {"t": {"After": ["kid"]}}}, A=Task("who")
        ),
    }


@task("llm:chat")
def chat(payload):
    return {"Message": {"role": "assistant", "content": "new"}, "Text": "new"}


def pass_over(engine, name):
    """The old worker takes the oldest first, so to run this it passes over all that is due."""
    engine.start(machine(A=Task("who")), name=name)
    assert engine.wait(name, timeout=PATIENCE).output == "old"


def test_it_runs_only_what_it_understands_and_a_new_worker_runs_the_rest(old_worker, url):
    tasks, machines = [task("who")(lambda _: "new"), chat], needing_features()
    # A feature that is added needs a machine here.
    assert {name for each in machines.values() for name in features_of(each._program)} == FEATURES
    # This one, too, is opened before the migration, and has to notice it.
    with Engine(url, tasks=tasks) as early:
        migrate = [sys.executable, "-m", "statemachine", "db", "migrate", "--db", url]
        subprocess.run(migrate, check=True, capture_output=True)
        with Engine(url, tasks=tasks) as engine:
            engine.register(named("kid", A=Task("only_old")))
            engine.register(machines["triggered"])
            for name, each in machines.items():
                engine.start(each, [1, 2], name=name)
            pass_over(engine, "plain")
            assert sql(url, "SELECT count(DISTINCT execution_id) FROM statemachine_journal") == [
                (1,)
            ]
            assert sql(url, "SELECT owner FROM statemachine_queue") == [(None,)] * len(machines)

            # Given at a start, these are no part of the definition, and need no feature.
            given = {"labels": {"team": "b"}, "priority": 5}
            for name, value in given.items():
                engine.start(machine(A=Task("who")), name=name, **{name: value})
                assert engine.wait(name, timeout=PATIENCE).output == "old"
            assert [each.name for each in engine.list(labels={"team": "b"})] == ["labels"]

            # The pause keeps this engine from making the call, which is then left open to all.
            partner = engine.queue("partner")
            partner.pause()
            assert engine.run(machines["only-queued"], name="in-line").waiting_on == "queue"
            partner.resume()
            pass_over(engine, "plain-again")
            assert (engine.queue("partner").waiting, engine.get("in-line").status) == (1, "RUNNING")
            engine.start(machine(A=Task("event:go")), name="waiter")
        with working(early):
            until(lambda: early.get("checks-answer").tokens)
            early.send_task_success(early.get("checks-answer").tokens[0].token)
            until(lambda: len(early.list(machine="next")) == 3 and not early.list(status="RUNNING"))
            # Both of the endings that it wrote have fired their After.
            ended = {each.input["Name"] for each in early.list(machine="next")[:2]}
            assert ended == {each.name for each in early.list(machine="kid")}
            for name in ("batched", "queued", "only-queued", "in-line", "declares", "labelled"):
                assert early.get(name).result() == (["new"] if name == "batched" else "new")
            assert {early.get(name).result()["Text"] for name in ("loop", "written-loop")} == {
                "new"
            }
            # The children that it ends wake their parents.
            assert [early.get(name).result() for name in ("run", "map")] == ["old", [1, 2]]
            assert [child.output for child in early.list(parent="start")] == ["old"]
            for execution in early.list():
                assert execution.status == "SUCCEEDED", execution
                if execution.mode == "STANDARD":
                    early.replay(execution.name)
    assert old_worker.poll() is None


def test_it_shares_an_agent_with_edits_and_with_executions_that_store_changes(old_worker, url):
    def noting(storage=None, **states):
        top = {"Memory": {"log": {"Type": "List"}}} | (
            {"MemoryStorage": storage} if storage else {}
        )
        return machine(top, Note=Pass(Memory={"log.$": "$"}), **states)

    def by_the_old(name):
        return engine.wait(name, timeout=PATIENCE).memory["log"]

    with Engine(url) as engine:
        agent = engine.agent("a")
        engine.start(noting(Held=Task("held")), "first", agent="a", name="edited")
        assert old_worker.stdout.readline() == b"called\n"
        agent.edit(set={"log": ["edit"], "long": "x" * 1000})
        old_worker.stdin.write(b"\n")
        old_worker.stdin.flush()
        assert by_the_old("edited") == ["edit", "task"]

        engine.run(noting("CHANGES"), 1, agent="a", name="changes")
        engine.start(noting(Old=Task("nobody_has")), 2, agent="a", name="old")
        agent.edit(set={"long": "y" * 1000})  # before it has begun
        engine.upgrade("old", noting(Old=Task("only_old")))
        assert by_the_old("old") == ["edit", "task", 1, 2]

        # Once it is upgraded to WHOLE, the old worker can read all that it has journaled.
        ask = Task("approval")
        waiting = engine.run(noting("CHANGES", Ask=ask), 3, agent="a", name="upgraded")
        agent.edit(set={"log": [*agent.memory["log"], "again"]})
        engine.upgrade("upgraded", noting(Ask=ask, Old=Task("only_old", Memory={"log": 4})))
        engine.send_task_success(waiting.tokens[0].token)
        assert by_the_old("upgraded") == ["edit", "task", 1, 2, 3, "again", 4]

        last = engine.run(noting("CHANGES"), 5, agent="a")
        assert (
            last.memory
            == agent.memory
            == {
                "log": ["edit", "task", 1, 2, 3, "again", 4, 5],
                "long": "y" * 1000,
            }
        )
        assert engine.get("changes").memory["log"] == ["edit", "task", 1]
        assert [len(events(each, "MemoryEdited")) for each in engine.list()] == [0, 1, 1, 0, 1]
        for execution in engine.list():
            engine.replay(execution.name)


def test_it_leaves_a_model_loop_alone_in_the_middle_too(old_worker, url, model):
    model.script(Reply(calls=[("who", {})]), Reply("Done."))
    tasks = [task("who")(lambda _: "new"), llm(base_url=model.url)]
    with Engine(url, tasks=tasks) as engine:
        waiting = engine.run(helper(Tools=["who"], Approve=["who"]), name="it")
        engine.send_task_success(waiting.tokens[0].token)
        history = engine.get("it").history()
        pass_over(engine, "plain")
        assert engine.get("it").history() == history
        assert (engine.resume("it").result()["Text"], told(model)) == ("Done.", ["new"])


def test_it_leaves_alone_what_was_upgraded_away_from_a_feature(old_worker, url, caplog):
    ask, last = Task("approval"), Task("who")
    plain = machine({"Name": "m"}, Ask=ask, Last=last)
    firsts = {
        "queued": Task("who", Queue="partner"),
        "child": Run("kid"),
        "loop": Task("llm:agent", Parameters=ASKING),
    }
    with Engine(url, tasks=[task("who")(lambda _: "new"), chat]) as engine:
        engine.register(named("kid", A=Pass()))
        for name, first in firsts.items():
            waiting = engine.run(machine({"Name": "m"}, First=first, Ask=ask), name=name)
            engine.upgrade(name, machine({"Name": "m"}, Ask=ask))
            for _ in range(2):
                engine.upgrade(name, plain)
            engine.send_task_success(waiting.tokens[0].token)
        pass_over(engine, "plain")
        for name in firsts:
            execution = engine.run(plain, name=name)
            assert (execution.output, len(events(execution, "ExecutionUpgraded"))) == ("new", 2)
            engine.replay(name)
    assert "keeps the definition" not in caplog.text


def own_agent(**fields):
    """It uses a task of the user's own named `llm:agent`, before and after an approval."""
    call = Task("llm:agent", Parameters=fields, Memory={"log.$": "$"})
    top = {"Memory": {"log": {"Type": "List"}}}
    return {"Name": "own", **top, **flow(A=call, Ask=Task("approval"), B=call)}


# The second could be written for the shipped loop, though it names what doesn't exist.
OWN_AGENTS = {"unlike": own_agent(Goal="x"), "alike": own_agent(**ASKING, Tools=["a", "machine:b"])}


def test_what_it_stored_for_a_users_own_llm_agent_stays_that_tasks(release, url, no_tables):
    with run_by(release, OWN_AGENT, url) as old:
        old.communicate(json.dumps(OWN_AGENTS).encode(), PATIENCE)
        assert old.returncode == 0
    with Engine(url, tasks=[chat]) as shipped:  # in 0.1.0, this worker had no llm:agent
        for token in shipped.tokens():
            shipped.send_task_success(token.token)
        before = sql(url, "SELECT count(*) FROM statemachine_journal")
        shipped.work(until_idle=True)
        assert sql(url, "SELECT count(*) FROM statemachine_journal") == before
        with pytest.raises(UnknownResource, match="stored for a task of your own"):
            shipped.resume("alike-1")
    with Engine(url, tasks=[chat, task("llm:agent")(lambda _: "new")]) as engine:
        for name, definition in OWN_AGENTS.items():
            assert engine.run(Machine.from_dict(definition), name=f"{name}-1", agent=name).result()
            engine.send_task_success(engine.resume(f"{name}-2").tokens[0].token)
            assert engine.resume(f"{name}-2").result() == "new"
            engine.replay(f"{name}-1")
            # Each keeps its memory in the column, as with `MemoryStorage: WHOLE`.
            query = "SELECT CAST(memory AS TEXT) FROM statemachine_executions"
            rows = sql(url, f"{query} WHERE agent = '{name}' ORDER BY id")
            logs = [json.loads(text)["log"] for (text,) in rows]
            assert logs == [["old", "new"], ["old", "new", "new", "new"]]


def test_what_it_stored_for_tasks_with_awss_names_stays_theirs(release, sqlite_url):
    names = ["arn:aws:states:::states:startExecution.sync:2", "arn:aws:states:::sns:publish"]
    child = {"StateMachineArn": "arn:aws:states:local:000000000000:stateMachine:absent"}
    definition = machine(A=Task(names[0], Parameters=child), B=Task(names[1]))
    with run_by(release, STARTER, sqlite_url) as old:
        old.communicate(json.dumps(definition.to_dict()).encode(), PATIENCE)
    own = [task(names[0])(lambda _: 1), task(names[1])(lambda payload: payload + 1)]
    with Engine(sqlite_url, tasks=[aws(allow=[]), *own]) as engine:
        assert engine.resume("it").result() == 2


def test_it_runs_a_users_own_llm_agent_that_this_release_started(old_worker, url):
    with Engine(url, tasks=[task("llm:agent")(lambda _: "new")]) as engine:
        engine.start(Machine.from_dict(OWN_AGENTS["alike"]), name="it", agent="a")
        engine.send_task_success(until(engine.tokens)[0].token)
        assert engine.wait("it", timeout=PATIENCE).memory == {"log": ["old", "old"]}


def test_it_runs_a_fork_from_the_forks_own_state(old_worker, url):
    seen = {"data.$": "$", "v.$": "$v", "log.$": "$memory.log", "input.$": "$$.Execution.Input"}
    definition = machine(
        {"Memory": {"log": {"Type": "List"}}},
        A=Pass(Assign={"v.$": "$"}, Memory={"log": "A"}, ResultPath=None),
        B=Pass(Parameters=seen, Memory={"log": "B"}),
    )
    long = "x" * 500
    with Engine(url) as engine:
        engine.start(definition, long, name="a")
        engine.wait("a", timeout=PATIENCE)
        engine.fork("a", input="new", new_name="b")
        fork = engine.wait("b", timeout=PATIENCE)
        assert fork.output == {"data": "new", "v": long, "log": ["A"], "input": long}
        assert fork.memory == {"log": ["A", "B"]}
        engine.replay("b")


def test_its_stop_is_refused_where_it_would_lose_an_agents_memory(release, url):
    steps = {"Note": Pass(Memory={"n": 1}), "Ask": Task("approval")}
    machines = {
        "plain": machine(**steps),
        "changes": machine({"MemoryStorage": "CHANGES"}, **steps),
        "queued": machine(First=Task("who", Queue="partner"), **steps),
    }
    with run_by(release, STOPPER, url) as old:
        old.stdout.readline()
        with Engine(url, tasks=[task("who")(lambda _: "new")]) as engine:
            for name, each in machines.items():
                assert engine.run(each, agent=name, name=name).waiting_on == "answer"
            replies, _ = old.communicate("\n".join(machines).encode(), PATIENCE)
            plain, changes, queued = replies.decode().splitlines()
            assert plain == "ABORTED"
            assert "with a newer release" in changes and "with a newer release" in queued
            assert [len(engine.get(name).tokens) for name in machines] == [0, 1, 1]
            for name in machines:
                assert engine.stop(name).status == "ABORTED"
                assert engine.agent(name).memory == {"n": 1}


def test_a_child_that_it_pruned_leaves_its_token_to_no_other(release, url):
    with run_by(release, PRUNER, url) as old:
        old.stdout.readline()
        with Engine(url) as engine:
            engine.register(named("kid", Ask=Task("approval")))
            engine.run(machine(A=Run("kid")), name="p")
            (first,) = engine.tokens()
            engine.send_task_failure(first.token, "No")
            engine.resume("p")
            assert old.communicate(b"kid", PATIENCE)[0] == b"1\n"
            engine.resume(engine.redrive("p").name)
            (second,) = engine.tokens()
            assert first.token != second.token


def test_it_cannot_get_round_a_schema(release, url):
    ask = Task("approval", AnswerSchema={"type": "integer"})
    checked = machine({"InputSchema": {"type": "string"}}, Ask=ask)
    with run_by(release, ANSWERER, url) as old:
        old.stdout.readline()
        with Engine(url) as engine:
            engine.register(checked)
            [token] = engine.run(checked, "a", name="asked").tokens
            replies, _ = old.communicate(token.token.encode(), PATIENCE)
            assert "with a newer release" in replies.decode()
            assert engine.tokens() == [token]
            assert engine.resume("fits").waiting_on == "answer"
            assert "$ is 7; give text" in engine.resume("misfit").cause
            engine.replay("misfit")
