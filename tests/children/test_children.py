"""`execution:run`, `execution:start` and `execution:send`."""

import pytest

from statemachine import DefinitionError, InvalidArgument, InvalidToken, TaskError, task
from statemachine.api.family import Family
from tests.support import (
    Fail,
    Map,
    Parallel,
    Pass,
    Task,
    Wait,
    events,
    flow,
    machine,
    retry,
    seconds_of,
    sql,
)


def named(name, top=None, /, **states):
    return machine({"Name": name, **(top or {})}, **states)


def Run(name, resource="execution:run", **fields):
    members = {key: fields.pop(key) for key in ("Name", "Agent", "Mode") if key in fields}
    return Task(resource, Parameters={"Machine": name, "Input.$": "$", **members}, **fields)


@pytest.fixture
def pay():
    """A task that fails while it is told to."""

    @task
    def pay(payload, ctx):
        pay.calls.append((ctx.state_name, ctx.idempotency_key))
        if ctx.state_name in pay.failing:
            raise TaskError("Declined", "no funds")
        return payload

    pay.calls, pay.failing = [], set()
    return pay


def test_a_parent_gets_its_childs_output_and_waits_as_a_row(make, url):
    engine = make()
    engine.register(named("kid", Nap=Wait(60), Ask=Task("approval")))
    parent = engine.run(machine(Kid=Run("kid")), {"n": 1}, name="p")
    (child,) = engine.list(parent="p")
    assert (parent.waiting_on, parent.tokens, parent.parent) == ("child", [], None)
    assert (child.parent, child.input, child.waiting_on) == ("p", {"n": 1}, "answer")
    assert events(parent, "TaskSubmitted")[0].details["child"] == child.name
    (token,) = engine.tokens()
    engine.send_task_success(token.token, "yes")
    assert engine.resume("p").output == "yes"
    engine.replay("p")


@pytest.mark.parametrize(
    ("child", "error", "cause"),
    [
        (named("kid", A=Fail("Declined", Cause="no funds")), "Declined", "no funds"),
        (named("kid", A=Pass(InputPath="$.absent")), "Execution.Failed", "States.Runtime"),
        (named("kid", {"TimeoutSeconds": 5}, A=Wait(60)), "Execution.TimedOut", "time limit"),
    ],
)
@pytest.mark.parametrize("mode", ["STANDARD", "EXPRESS"])
def test_how_a_childs_failure_is_named(make, child, error, cause, mode):
    engine = make()
    engine.register(child)
    parent = engine.run(machine(Kid=Run("kid", Mode=mode)), {})
    assert (parent.error, cause in parent.cause) == (error, True)


def test_a_stopped_child_aborts_its_parents_state(make, url):
    engine = make()
    engine.register(named("kid", Ask=Task("approval")))
    engine.run(machine(Kid=Run("kid", Name="k")), name="p")
    engine.stop("k", cause="a mistake")
    parent = engine.resume("p")
    assert (parent.error, "a mistake" in parent.cause) == ("Execution.Aborted", True)


def test_a_retry_starts_a_new_child_with_the_same_keys_and_other_tokens(make, url, pay):
    engine = make(pay)
    engine.register(named("kid", A=Task("pay"), Ask=Task("approval")))
    engine.run(machine(Kid=Run("kid", Retry=retry("No", MaxAttempts=1))), name="p")
    (first,) = engine.tokens()
    engine.send_task_failure(first.token, "No")
    engine.resume("p")
    (second,) = engine.tokens()
    assert first.token != second.token and first.execution_name != second.execution_name
    assert pay.calls[0] == pay.calls[1]
    engine.run(machine(Kid=Run("kid")))
    assert pay.calls[2] != pay.calls[0]


def test_with_a_name_every_attempt_is_one_child_redriven(make, url, pay):
    engine, pay.failing = make(pay), {"B"}
    engine.register(named("kid", A=Task("pay"), B=Task("pay")))
    parent = engine.run(machine(Kid=Run("kid", Name="k", Retry=retry("Declined", MaxAttempts=2))))
    assert (parent.error, [state for state, _ in pay.calls]) == ("Declined", ["A", "B", "B", "B"])
    assert [child.name for child in engine.list(parent=parent.name)] == ["k"]
    other = engine.run(machine(Kid=Run("kid", Name="k")))
    assert (other.error, "'k' is taken" in other.cause) == ("Execution.Refused", True)


@pytest.mark.parametrize(("mode", "calls"), [("STANDARD", "ABB"), ("EXPRESS", "ABAB")])
def test_a_redrive_reopens_the_tree_with_its_finished_steps(make, url, pay, mode, calls):
    engine, pay.failing = make(pay), {"B"}
    engine.register(named("leaf", A=Task("pay"), B=Task("pay")))
    engine.register(named("middle", Leaf=Run("leaf", Mode=mode)))
    assert engine.run(machine(Kid=Run("middle")), 7, name="p").error == "Declined"
    pay.failing = set()
    assert engine.resume(engine.redrive("p").name).output == 7
    assert ("".join(state for state, _ in pay.calls), len(engine.list())) == (calls, 3)


def test_a_redrive_adopts_a_child_that_was_redriven_by_itself(make, url, pay):
    engine, pay.failing = make(pay), {"A"}
    engine.register(named("kid", A=Task("pay")))
    engine.run(machine(Kid=Run("kid")), 7, name="p")
    pay.failing = set()
    engine.resume(engine.redrive(engine.list(parent="p")[0].name).name)
    assert (engine.resume(engine.redrive("p").name).output, len(pay.calls)) == (7, 2)


def test_a_stop_reaches_every_descendant_without_a_worker(make, url):
    engine = make()
    engine.register(named("leaf", Ask=Task("approval")))
    engine.register(named("middle", Each=Map(flow(Leaf=Run("leaf")))))
    engine.run(machine(Kid=Run("middle")), [1, 2, 3], name="p")
    assert len(engine.tokens()) == 3
    make().stop("p")
    assert [each.status for each in engine.list()] == ["ABORTED"] * 5
    engine.resume(engine.redrive("p").name)
    assert (len(engine.tokens()), len(engine.list())) == (3, 5)


@pytest.mark.parametrize(
    "parent",
    [
        machine(Kid=Run("kid", TimeoutSeconds=10)),
        machine({"TimeoutSeconds": 10}, Kid=Run("kid")),
        machine(Both=Parallel(flow(Kid=Run("kid")), flow(Nap=Wait(10), Bad=Fail()))),
    ],
)
def test_a_wait_that_ends_for_another_reason_stops_the_child(make, url, parent):
    engine = make()
    engine.register(named("kid", Sleep=Wait(3600)))
    ended = engine.run(parent, name="p")
    assert ended.status in ("FAILED", "TIMED_OUT")
    (child,) = engine.list(parent="p")
    assert (child.status, seconds_of(child, "ExecutionAborted")) == ("ABORTED", [10])


def test_a_child_that_ended_in_time_counts_however_late_it_is_heard_of(make, url, clock):
    engine = make()
    engine.register(named("kid", Ask=Task("approval")))
    engine.run(machine(Kid=Run("kid", Name="k", TimeoutSeconds=10)), name="p")
    engine.stop("k")
    clock.advance(60)
    assert make().resume("p").error == "Execution.Aborted"


def test_an_ending_or_a_stop_that_posted_no_mail_is_found(make, url):
    engine = make()
    engine.register(named("kid", Ask=Task("approval")))
    for name in "ab":
        engine.run(machine(Kid=Run("kid", Name=f"kid-{name}")), name=name)
    engine.close()
    engine = make()
    engine.stop("kid-a")
    sql(
        url,
        "UPDATE statemachine_tokens SET awaited = false WHERE token = "
        "(SELECT token FROM statemachine_links ORDER BY child_id DESC LIMIT 1)",
    )
    sql(url, "DELETE FROM statemachine_child_mail")
    engine.work(until_idle=True)
    assert (engine.get("a").error, engine.get("kid-b").status) == ("Execution.Aborted", "ABORTED")


def test_start_and_send_commit_with_their_step(make, url):
    engine = make()
    engine.register(named("kid", Hear=Task("event:go")))
    send = Task("execution:send", Parameters={"Name.$": "$.Name", "Event": "go", "Payload": 5})
    assert (
        engine.run(machine(Start=Run("kid", "execution:start"), Send=send), name="p").output == {}
    )
    undone = engine.run(machine(Start=Run("kid", "execution:start", OutputPath="$.absent")))
    assert (undone.status, engine.list(parent=undone.name)) == ("FAILED", [])
    engine.work(until_idle=True)
    assert [child.output for child in engine.list(parent="p")] == [5]


def test_a_named_start_that_its_step_repeats_is_the_same_execution(make):
    engine = make()
    engine.register(named("kid", Ask=Task("approval")))
    start = flow(Start=Run("kid", "execution:start", Name="k"), Bad=Task("boom"))
    parent = engine.run(machine(Again=Parallel(start, Retry=retry("Boom"))), name="p")
    assert (parent.error, len(engine.list(parent="p"))) == ("Boom", 1)
    assert engine.get("k").status == "RUNNING"


@pytest.mark.parametrize(
    ("payload", "said"),
    [
        ({"Machine": "absent"}, "no machine is registered as 'absent'"),
        ({"Machine": "kid:7"}, "no machine is registered as 'kid:7'"),
        ({"Machine": 4}, "Machine is 4"),
        ({"Machine": "kid", "Mode": "EXPRESS"}, "can't run in Express mode"),
        ({"Machine": "kid", "Inpt": 1}, "it takes an object with Machine"),
        ({"Machine": "kid", "Agent": "a"}, "the turn of agent 'a' is held"),
        ({"Machine": "self", "Input": {"Machine": "self"}}, "it takes an object with Machine"),
    ],
)
def test_refusals(make, payload, said):
    engine, runs = make(), named("self", Kid=Task("execution:run"))
    engine.register(named("kid", Ask=Task("approval")))
    engine.register(runs)
    parent = engine.run(runs, payload, agent="a")
    assert (parent.error, said in parent.cause) == ("Execution.Refused", True)


def test_a_machine_that_runs_itself_is_stopped_at_a_depth(make):
    engine = make()
    engine.register(again := named("again", Kid=Run("again")))
    assert (engine.run(again).error, len(engine.list(limit=200))) == ("Execution.Refused", 101)


def test_two_agents_cannot_wait_for_each_other(make, url):
    engine = make()
    engine.register(named("kid", A=Pass()))
    for own, other in ("ab", "ba"):
        engine.run(machine(Go=Task("event:go"), Kid=Run("kid", Agent=other)), name=own, agent=own)
    for name in "ab":
        engine.send(name, "go")
    engine.work(until_idle=True)
    assert {engine.get(name).error for name in "ab"} == {None, "Execution.Refused"}


def test_an_unknown_literal_machine_is_refused_before_the_start(make):
    engine = make()
    for start in (engine.run, engine.start):
        with pytest.raises(InvalidArgument, match="'absent'"):
            start(machine(A=Task("echo"), Kid=Run("absent")))
    assert engine.list() == []


def test_a_child_is_kept_as_long_as_its_parent(make, url):
    engine = make()
    engine.register(named("leaf", A=Pass()))
    engine.register(named("middle", Leaf=Run("leaf")))
    engine.run(machine(Kid=Run("middle"), Ask=Task("approval")), name="p")
    assert (engine.prune(0, dry_run=True), engine.prune(0)) == (0, 0)
    engine.stop("p")
    assert (engine.prune(0, dry_run=True), engine.prune(0), engine.list()) == (3, 3, [])
    assert sql(url, "SELECT count(*) FROM statemachine_links") == [(0,)]


@pytest.mark.parametrize(
    ("top", "state", "said"),
    [
        ({"Mode": "EXPRESS"}, Run("kid"), "waits for a child"),
        ({"Mode": "EXPRESS"}, Run("kid", "execution:start"), "would repeat"),
        ({}, Task("execution:run", Parameters={"Machin": "x"}), "did you mean 'Machine'"),
        ({}, Run("kid", Mode="quick"), "give STANDARD or EXPRESS"),
        ({}, Run("kid", HeartbeatSeconds=5), "no heartbeats"),
    ],
)
def test_bad_declarations(top, state, said):
    with pytest.raises(DefinitionError, match=said):
        machine(top, A=state)


def test_the_children_of_a_retried_child_have_the_same_keys_and_other_tokens(make, url, pay):
    engine = make(pay)
    engine.register(named("grandchild", A=Task("pay"), Ask=Task("approval")))
    engine.register(named("kid", Kid=Run("grandchild")))
    engine.run(machine(Kid=Run("kid", Retry=retry("No", MaxAttempts=1))), name="p")
    (first,) = engine.tokens()
    engine.send_task_failure(first.token, "No")
    assert engine.resume("p").status == "RUNNING"
    (second,) = engine.tokens()
    assert first.token != second.token and pay.calls[0] == pay.calls[1]


@pytest.mark.parametrize(
    "way", ["redrive", "retry", "retry of a Parallel", "retry without it", "retry without the key"]
)
def test_a_child_that_was_deleted_with_its_agent_leaves_its_token_to_no_other(make, pay, way):
    @task
    def forget(payload):
        engine.agent("a").delete()

    engine = make(pay, forget)
    engine.register(named("kid", A=Task("pay"), Ask=Task("approval")))
    again = retry("No", MaxAttempts=1, IntervalSeconds=60)
    only_at_first = "{% $states.context.State.RetryCount = 0 ? 'a' : null %}"
    key_at_first = "{% {'Machine': 'kid', 'Agent': $states.context.State.RetryCount = 0 ? 'a'} %}"
    state = {
        "redrive": Run("kid", Agent="a"),
        "retry": Run("kid", Agent="a", Retry=again),
        "retry of a Parallel": Parallel(flow(Inner=Run("kid", Agent="a")), Retry=again),
        "retry without it": Task(
            "execution:run",
            QueryLanguage="JSONata",
            Arguments={"Machine": "kid", "Agent": only_at_first},
            Retry=again,
        ),
        "retry without the key": Task(
            "execution:run",
            QueryLanguage="JSONata",
            Arguments=key_at_first,
            Retry=again,
        ),
    }[way]
    engine.run(machine(Kid=state), name="p")
    (first,) = engine.tokens()
    engine.send_task_failure(first.token, "No")
    forgetting = engine.start(machine(A=Wait(30), B=Task("forget")))
    engine.work(until_idle=True)
    assert engine.get(forgetting.name).status == "SUCCEEDED"
    if way == "redrive":
        engine.resume(engine.redrive("p").name)
    (second,) = engine.tokens()
    assert first.token != second.token and pay.calls[0] == pay.calls[1]


@pytest.mark.parametrize("way", ["redrive", "retry of a Parallel"])
def test_a_deleted_childs_token_goes_to_no_later_child_without_an_agent(make, url, pay, way):
    @task
    def forget(payload):
        engine.agent("a").delete()

    @task
    def choose(payload):
        return {"Machine": "kid"} if pay.calls else {"Machine": "kid", "Agent": "a"}

    engine = make(pay, forget, choose)
    engine.register(named("kid", A=Task("pay"), Ask=Task("approval")))
    if way == "redrive":
        state = Run("kid", Agent="a")
    else:
        again = retry("No", MaxAttempts=1, IntervalSeconds=60)
        state = Parallel(flow(Choose=Task("choose"), Inner=Task("execution:run")), Retry=again)
    engine.run(machine(Kid=state), name="p")
    (first,) = engine.tokens()
    engine.send_task_failure(first.token, "No")
    engine.start(machine(A=Wait(30), B=Task("forget")))
    engine.work(until_idle=True)
    if way == "redrive":
        engine.upgrade("p", machine(Kid=Run("kid")))
        engine.resume(engine.redrive("p").name)
    (second,) = engine.tokens()
    assert engine.agents() == []
    assert first.token != second.token and pay.calls[0] == pay.calls[1]
    with pytest.raises(InvalidToken):
        engine.send_task_success(first.token)


def test_a_redrive_does_not_go_back_to_the_attempt_before_a_deleted_child(make, url):
    engine = make()
    engine.register(named("kid", Ask=Task("approval")))
    each_its_own = {"Machine": "kid", "Agent.$": "States.Format('a{}', $$.State.RetryCount)"}
    state = Task("execution:run", Parameters=each_its_own, Retry=retry("No", MaxAttempts=1))
    engine.run(machine(Kid=state), name="p")
    for _attempt in range(2):
        (asked,) = engine.tokens()
        engine.send_task_failure(asked.token, "No")
        engine.resume("p")
    engine.agent("a1").delete()
    (replaced,) = engine.list(parent="p")
    assert Family(engine).failure_trail(engine.get("p")) == []  # nor is the failure blamed on it
    engine.resume(engine.redrive("p").name)
    assert engine.get(replaced.name).status == "FAILED"
    assert len(engine.list(parent="p", status="RUNNING")) == 1
