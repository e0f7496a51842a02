"""`Agent.delete`."""

import pytest

from statemachine import ExecutionNotFound, InvalidOperation, task
from statemachine.storage.executions import bookmarks
from statemachine.storage.schema.tables import metadata
from tests.children.test_children import Run, named
from tests.children.test_map_children import Children
from tests.support import PATIENCE, Fail, Map, Pass, Task, flow, in_thread, machine, sql, until

pytestmark = pytest.mark.usefixtures("url")

MARKER = "zq-marker"
LOG = {"Memory": {"log": {"Type": "List"}}}
NOTE = Pass(Memory={"log.$": "$"})


def holding(url, text=MARKER):
    """The tables that have it in any row."""
    tables = (name for name in metadata.tables if text in str(sql(url, f"SELECT * FROM {name}")))
    return {name.removeprefix("statemachine_") for name in tables}


@pytest.mark.parametrize("storage", ["WHOLE", "CHANGES"])
def test_nothing_of_it_is_left_in_any_row(make, url, storage, monkeypatch):
    monkeypatch.setattr(bookmarks, "FIRST_AT", 1000)
    engine, top = make(), LOG | {"MemoryStorage": storage}
    name = f"agent-{MARKER}"
    follow = {"After": ["source"], "Status": ["SUCCEEDED", "FAILED"]}
    hook = {"Webhook": "BEARER", "Secret": "s", "Agent.$": "$.Body.who", "Input.$": "$.Body"}
    engine.register(named("held", {"Triggers": {"t": follow}}, A=Pass()))
    engine.register(named("unfit", {"Triggers": {"t": follow | {"Agent.$": "$"}}}, A=Pass()))
    engine.register(named("hooked", top | {"Triggers": {"t": hook}}, A=NOTE))
    engine.register(named("grandchild", A=Pass()))
    engine.register(named("kid", A=Run("grandchild")))
    held, hooked, unfit = engine.triggers()
    held.pause()
    engine.run(named("source", top, A=NOTE), MARKER, agent=name, name=MARKER)
    engine.prune(0)  # its ending still waits for the paused trigger
    engine.send("busy", "go", MARKER, id=MARKER)
    engine.send("busy", "unread", MARKER)
    busy = named(
        "source",
        top,
        Note=NOTE,
        Kid=Run("kid", ResultPath=None),
        Items=Children(states={"Child": Pass()}, ResultPath=None),
        Queued=Task("echo", Queue="q"),
        Wide=Map(flow(Item=Pass()), ResultPath=None),
        Go=Task("event:go"),
        Many=Pass(Parameters={"items.$": "States.ArrayRange(1, 400, 1)"}),
        Long=Map(flow(Each=Pass()), ItemsPath="$.items", ResultPath=None),
        Ask=Task("approval", Parameters={"log.$": "$memory.log"}),
    )
    waiting = engine.run(busy, [MARKER], agent=name, name="busy", labels={"who": MARKER})
    engine.agent(name).edit(set={"edited": MARKER})
    engine.send_task_success(waiting.tokens[0].token, MARKER)
    hooked.fire(event={"Body": {"who": name}})
    engine.start(named("source", top, A=Fail(CausePath="$")), MARKER, agent=name, mode="express")
    other = engine.run(machine(top, A=NOTE), "kept", agent="other")
    engine.work(until_idle=True)
    engine.send("busy", "late", MARKER)
    assert holding(url) >= {
        *("agents", "executions", "journal", "bookmarks", "labels", "messages"),
        *("endings", "triggers", "pruned_turns"),
    }

    engine.agent(name).delete()
    assert holding(url) == set()
    for table in ("links", "map_runs", "map_items", "tokens", "snapshots", "wakeups"):
        assert sql(url, f"SELECT * FROM statemachine_{table}") == []
    assert [agent.name for agent in engine.agents()] == ["other"]
    assert engine.list() == [other] and engine.get(other.name).memory == {"log": ["kept"]}
    with pytest.raises(ExecutionNotFound):
        engine.get("busy")
    held.resume()
    unfit.pause()
    assert unfit.last_outcome.result == "FAILED"
    engine.work(until_idle=True)
    assert engine.list(machine="held") == []
    anew = engine.run(machine(top, A=NOTE), 2, agent=name, memory={"log": [1]})
    assert engine.get(anew.name).memory == {"log": [1, 2]}


def test_it_is_refused_while_one_runs_and_nothing_is_lost(make):
    engine = make()
    agent = engine.agent("a")
    engine.run(machine(LOG, A=NOTE), 1, agent="a")
    engine.run(machine(LOG, A=Task("approval")), agent="a", name="asking")
    with pytest.raises(InvalidOperation, match="while its execution 'asking' is running"):
        agent.delete()
    assert (len(engine.list()), agent.memory) == (2, {"log": [1]})
    engine.stop("asking")
    agent.delete()
    assert (engine.list(), agent.memory, agent.healthy) == ([], {}, True)


def test_what_lives_by_itself_stays(make):
    engine = make()
    engine.register(named("kid", A=Pass()))
    engine.register(named("follower", {"Triggers": {"t": {"After": ["test"]}}}, A=Pass()))
    starting = machine(
        A=Run("kid", Name="awaited"),
        B=Run("kid", Name="of-another", Agent="b"),
        C=Run("kid", "execution:start", Name="started"),
    )
    engine.start(starting, agent="a")
    engine.work(until_idle=True)
    engine.agent("a").delete()
    left = {each.name.partition("/")[0] for each in engine.list()}
    assert left == {"of-another", "started", "follower"}
    assert engine.prune(0) == 3


def test_a_parent_is_given_its_childs_result_first(make):
    engine = make()
    engine.register(named("kid", A=Task("approval")))
    engine.run(machine(A=Run("kid", Agent="a", Name="kid")), name="parent")
    engine.stop("kid")
    with pytest.raises(InvalidOperation, match="parent of 'kid' is still to be given its result"):
        engine.agent("a").delete()
    assert engine.resume("parent").error == "Execution.Aborted"
    engine.agent("a").delete()
    engine.redrive("parent")
    assert engine.resume("parent").waiting_on == "child"  # a new one
    assert engine.agent("a").current.name == "kid"


def test_a_parent_keeps_only_that_its_step_had_a_child_and_until_it_is_pruned(make, url):
    @task
    def secret(payload):
        return {"Machine": "kid", "Name": MARKER, "Agent": MARKER, "Input": MARKER}

    engine = make(secret)
    engine.register(named("kid", A=Fail()))
    engine.run(machine(A=Task("secret"), B=Task("execution:run")), name="parent")
    for _ in range(2):
        engine.agent(MARKER).delete()
        assert holding(url) == {"journal"}  # the parent's, of what it sent
        assert engine.list(parent="parent") == []
        assert engine.resume(engine.redrive("parent").name).status == "FAILED"
    assert engine.prune(0) == 2
    assert sql(url, "SELECT * FROM statemachine_links") == []


def test_a_call_that_outlives_it_keeps_its_place_and_leaves_nothing(make, url, gate):
    engine = make(gate)
    queued = machine(A=Task("gate", Queue="q"))
    running = in_thread(engine.run, queued, MARKER, agent="a", name=MARKER)
    until(lambda: gate.calls)
    engine.stop(MARKER)
    running.result(PATIENCE)
    engine.agent("a").delete()
    assert holding(url) == set() and engine.queue("q").running == 1
    gate.open.set()
    until(lambda: engine.queue("q").running == 0)
    assert holding(url) == set()


@pytest.mark.parametrize("pruned", [["top"], ["top", "kid"], ["top", "kid", "grandchild"]], ids=len)
def test_what_the_children_of_a_pruned_execution_left_is_erased_too(make, url, pruned):
    engine = make()
    engine.register(named("grandchild", A=Pass()))
    engine.register(named("kid", A=Run("grandchild")))
    engine.register(named("held", {"Triggers": {"t": {"After": ["kid", "grandchild"]}}}, A=Pass()))
    engine.triggers()[0].pause()
    engine.run(named("top", A=Run("kid")), MARKER, agent=f"agent-{MARKER}")
    engine.run(named("top", A=Run("kid")), "kept", agent="other")
    for name in pruned:
        assert engine.prune(0, machine=name) == 2
    engine.agent(f"agent-{MARKER}").delete()
    assert holding(url) == set()
    assert len(engine.list()) == 3 - len(pruned) and "endings" in holding(url, "kept")
