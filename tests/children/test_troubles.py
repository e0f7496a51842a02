"""What goes wrong around children, and must cost no other tree anything."""

import logging
from functools import partial

import pytest

from statemachine import TaskError, task
from statemachine.runtime.children import settling
from statemachine.runtime.children.settling import Settler
from statemachine.storage.db.transaction import Transaction
from statemachine.storage.executions.definitions import Definitions
from statemachine.storage.mail import links, map_runs
from statemachine.storage.opening import connect
from tests.children.test_children import Run, named
from tests.children.test_map_children import Children
from tests.support import (
    PATIENCE,
    Fail,
    Parallel,
    Pass,
    Task,
    events,
    flow,
    in_thread,
    machine,
    retry,
    sql,
    until,
)

ASK = {"Ask": Task("approval")}


@pytest.fixture
def settler(url, clock):
    """Takes the mail as another worker would, but runs nothing."""
    database = connect(url)
    database.has_newest_format = True
    yield Settler(partial(Transaction, database), Definitions(), clock, lambda: 0.0)
    database.close()


def settle_all(settler):
    assert not all(settler.settle() for _ in range(20)), "it never rests"


def waiting_parents(make, names, top=None):
    """Each waits for its child `kid-NAME`, and no worker is left to hear of what follows."""
    engine = make()
    engine.register(named("kid", **ASK))
    for name in names:
        engine.run(machine(top, Kid=Run("kid", Name=f"kid-{name}")), name=name)
    engine.close()
    return make()


def answered(url):
    query = (
        "SELECT name FROM statemachine_executions e JOIN statemachine_tokens t "
        "ON t.execution_id = e.id WHERE answer IS NOT NULL ORDER BY name"
    )
    return "".join(name for (name,) in sql(url, query))


@pytest.mark.parametrize("step", [Run("kid"), Children(states={"A": Pass()})], ids=["run", "map"])
def test_a_redrive_takes_no_child_from_an_earlier_attempt_of_its_branch(make, step):
    script = [["first"], TaskError("Boom"), TaskError("Boom"), ["second"], None]

    @task
    def scripted(payload):
        if isinstance(following := script.pop(0), Exception):
            raise following
        return following or payload

    engine = make(scripted)
    engine.register(named("kid", A=Pass()))
    branch = flow(Read=Task("scripted"), Step=step, Check=Task("scripted"))
    parent = engine.run(machine(P=Parallel(branch, Retry=retry("Boom", MaxAttempts=1))))
    assert engine.resume(engine.redrive(parent.name).name).output == [["second"]]


@pytest.mark.parametrize("page", [1, 500])
def test_an_unreadable_child_holds_up_no_other(make, url, settler, caplog, monkeypatch, page):
    monkeypatch.setattr(settling, "_MAIL_AT_ONCE", page)
    engine = waiting_parents(make, "abc")
    for name in "abc":
        engine.stop(f"kid-{name}")
    sql(url, "UPDATE statemachine_executions SET failure = '[]' WHERE name = 'kid-a'")
    settle_all(settler)
    assert (answered(url), [r.levelno for r in caplog.records]) == ("bc", [logging.ERROR])
    caplog.clear()


def test_an_ending_without_mail_is_found_while_there_is_other_mail(make, url, settler):
    engine = waiting_parents(make, "ab")
    engine.stop("kid-a")
    sql(url, "DELETE FROM statemachine_child_mail")
    engine.stop("kid-b")
    for _ in range(2):
        settler.sweep()
    assert sql(url, "SELECT count(*) FROM statemachine_child_mail") == [(2,)]
    settle_all(settler)
    assert answered(url) == "ab"


def test_a_child_that_ended_too_late_counts_once_an_upgrade_allows_it(make, url, settler, clock):
    engine = waiting_parents(make, "a", {"TimeoutSeconds": 10})
    clock.advance(20)
    engine.stop("kid-a")
    settle_all(settler)
    engine.upgrade("a", machine({"TimeoutSeconds": 100}, Kid=Run("kid", Name="kid-a")))
    settler.sweep()
    settle_all(settler)
    assert answered(url) == "a"


def test_a_childs_output_that_was_in_hand_at_a_stop_is_kept(make, url):
    last = task("last")(lambda payload: payload)
    with make(last) as engine:
        engine.register(named("kid", **ASK))
        engine.run(machine(Kid=Run("kid"), Last=Task("last")), name="a")
    engine = make()  # which can run the child, but not its parent
    engine.send_task_success(engine.tokens()[0].token, 7)
    engine.work(until_idle=True)
    engine.stop("a")
    parent = make(last).resume(engine.redrive("a").name)
    assert (parent.output, len(events(parent, "TaskSubmitted"))) == (7, 1)


def test_a_map_whose_child_cannot_be_made_fails(make, url):
    engine = make()
    engine.run(machine(Each=Children(states=ASK, MaxConcurrency=1)), [1, 2], name="p")
    (token,) = engine.tokens()
    engine.run(machine(A=Pass()), name=token.execution_name[:-1] + "1")
    engine.send_task_success(token.token)
    parent = engine.resume("p", timeout=10)
    assert (parent.error, "is taken" in parent.cause) == ("Execution.Refused", True)


def test_a_map_fails_as_its_child_did_though_that_is_redriven_meanwhile(
    make, postgres_url, monkeypatch
):
    engine, operator, lock = make(url=postgres_url), make(url=postgres_url), links.lock

    def lock_and_redrive(transaction, child_ids):
        found = lock(transaction, child_ids)
        for link in found.values():
            if link.status == "FAILED":
                monkeypatch.undo()
                operator.redrive(link.name)
        return found

    monkeypatch.setattr(links, "lock", lock_and_redrive)
    assert engine.run(machine(Each=Children(states={"A": Fail("No")})), [1]).error == "No"


def test_a_redrive_that_waits_for_its_childs_deletion_starts_a_new_one(
    make, postgres_url, monkeypatch
):
    engine, operator, detach = make(url=postgres_url), make(url=postgres_url), links.detach
    engine.register(named("kid", **ASK))
    engine.run(machine(Kid=Run("kid", Agent="a")), name="p")
    (first,) = engine.tokens()
    engine.send_task_failure(first.token, "No")
    engine.redrive(engine.resume("p").name)
    resuming = []
    blocked = (
        "SELECT 1 FROM pg_stat_activity "
        "WHERE wait_event_type = 'Lock' AND datname = current_database()"
    )

    def detach_and_resume(transaction, child_ids):
        detach(transaction, child_ids)
        resuming.append(in_thread(engine.resume, "p"))
        until(lambda: sql(postgres_url, blocked))

    monkeypatch.setattr(links, "detach", detach_and_resume)
    operator.agent("a").delete()
    assert resuming[0].result(PATIENCE).waiting_on == "child"
    (second,) = engine.tokens()
    assert first.token != second.token


def test_a_redriven_map_waits_for_its_earlier_children_to_stop(make, url, monkeypatch):
    engine, counts, change = make(), [], Settler._change_child
    state = Children(states=ASK, MaxConcurrency=2, ToleratedFailureCount=1)
    engine.run(machine(Each=state), [0, 1, 2], name="p")
    engine.send_task_failure(engine.tokens()[0].token, "No")
    engine.resume("p")
    engine.close()

    def slow_to_stop(settler, child_id, mail_ids, transaction):
        counts.extend(*sql(url, "SELECT count(*) - 1 FROM statemachine_queue"))
        if child_id != last or len(counts) > 20:
            change(settler, child_id, mail_ids, transaction)

    [(last,)] = sql(url, "SELECT max(child_id) FROM statemachine_links")
    monkeypatch.setattr(Settler, "_change_child", slow_to_stop)
    monkeypatch.setattr(Settler, "stop_tree", lambda *_: None)
    engine = make()
    engine.stop("p")
    engine.resume(engine.redrive("p").name)
    assert (max(counts), len(engine.tokens())) == (2, 2)


def test_two_redrives_cannot_make_agents_wait_for_each_other(make, url):
    engine = make()
    engine.register(named("kid", **ASK))
    for own, other in ("ab", "ba"):
        engine.run(machine(Kid=Run("kid", Agent=other)), name=own, agent=own)
        engine.stop(own)
    engine.close()
    engine = make()
    for name in "ab":
        engine.redrive(name)
    engine.work(until_idle=True)
    assert {engine.get(name).error for name in "ab"} == {None, "Execution.Refused"}


def test_a_poll_reads_no_map_that_only_waits(make, sqlite_url):
    make(url=sqlite_url).list()
    (plan,) = sql(sqlite_url, f"EXPLAIN QUERY PLAN {map_runs._WITH_ROOM}")
    ((index,),) = sql(
        sqlite_url, f"SELECT sql FROM sqlite_master WHERE name = '{plan[3].split()[-1]}'"
    )
    assert "has_room" in index
