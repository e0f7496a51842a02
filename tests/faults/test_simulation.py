import os
import subprocess
import sys
from pathlib import Path

import pytest

from statemachine.storage.schema.tables import journal
from tests.faults.rules import Violation
from tests.faults.simulated_databases import simulated_database
from tests.faults.simulation import simulate
from tests.faults.world import COMMIT_FAULTS, Plan, World

pytestmark = pytest.mark.slow


@pytest.fixture(scope="module")
def database():
    with simulated_database() as database:
        yield database


def test_random_faults(database):
    assert simulate(database, range(50))


def test_random_faults_on_postgres(postgres_server):
    with simulated_database(postgres_server) as database:
        assert simulate(database, range(60, 66))


@pytest.mark.parametrize("workload", ["chain", "parallel"])
def test_each_fault_at_each_commit(database, workload):
    commits = World(database, 1, Plan((workload,))).run().counts["commit"]
    for number in range(1, commits + 1):
        for fault in COMMIT_FAULTS:
            world = World(database, 1, Plan((workload,), only_fault=(number, fault))).run()
            assert world.counts[f"{fault} a commit"] == 1


def test_a_seed_gives_the_same_run_in_another_process(database, capsys):
    simulate(database, range(3, 9), trace=True)
    command = [sys.executable, "-m", "tests.faults.simulation", "--first=3", "--seeds=6", "--trace"]
    environment = os.environ | {"PYTHONHASHSEED": "7"}
    there = subprocess.check_output(command, cwd=Path(__file__).parents[2], env=environment)

    def without_duration(output):
        return [line for line in output.splitlines() if " seeds in " not in line]

    assert without_duration(there.decode()) == without_duration(capsys.readouterr().out)


def append_unfenced(transaction, rows, **__):
    for sequence, events, key, _ in rows:
        if events:
            values = {"execution_id": key, "sequence": sequence, "events": events}
            transaction.run(journal.insert(), values)
    return {key for _, _, key, _ in rows}


def test_it_catches_the_fencing_check_taken_out(database, monkeypatch):
    plan = Plan(("wait", "map"), operations=0.3, stormy_steps=40)

    def broken_rule(seed, **options):
        try:
            World(database, seed, plan, **options).run()
        except Violation as violation:
            return violation.rule
        return None

    with monkeypatch.context() as patch:
        patch.setattr("statemachine.storage.executions.journal.append", append_unfenced)
        seed = next(seed for seed in range(200) if broken_rule(seed) == "only the owner writes")
        # Without that rule, it still sees the harm that the write does.
        assert broken_rule(seed, check_owners=False) == "ended stays ended"
    assert broken_rule(seed) is None
