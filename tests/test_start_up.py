"""What a new process imports on its way to a first result, and how."""

import os
import subprocess
import sys
from textwrap import dedent

import pytest

PLAIN_RUN = """
import sys
from statemachine import Engine, Machine, importing, task

@task
def add_one(number):
    return number + 1

state = {"Type": "Task", "Resource": "add_one"}
states = {"A": state | {"Next": "B"}, "B": state | {"End": True}}
machine = Machine.from_dict({"Name": "chain", "StartAt": "A", "States": states})
engine = Engine("sqlite:///first.db", tasks=[add_one])
assert engine.run(machine, 0).result() == 2
"""

UNWANTED = (
    *("alembic", "cronsim", "jsonata", "psycopg", "pydantic", "regex", "temporalio", "yaml"),
    *("sqlalchemy.dialects.postgresql", "sqlalchemy.orm", "statemachine.tasks.shipped"),
)
MOST_OWN_MODULES = 245


@pytest.fixture
def output_of(tmp_path):
    def run(*parts):
        command = [sys.executable, "-c", "\n".join(map(dedent, parts))]
        return subprocess.check_output(command, cwd=tmp_path, text=True, timeout=120).split()

    return run


def test_a_plain_run_imports_no_feature_that_it_does_not_use(output_of):
    for _database in ("new", "existing"):
        words = output_of(PLAIN_RUN, "print(*importing._deferred, '|', *sys.modules)")
        deferred, imported = words[: words.index("|")], words[words.index("|") :]
        assert "statemachine.interpreter.replay" in deferred
        assert set(imported) & {*deferred, *UNWANTED} == set()
        assert sum(name.startswith("statemachine") for name in imported) <= MOST_OWN_MODULES


def test_a_worker_has_imported_what_is_deferred_before_it_needs_it(output_of):
    working = """
    engine.work(until_idle=True)
    print(*set(importing._deferred) - set(sys.modules))
    """
    assert output_of(PLAIN_RUN, working) == []


@pytest.mark.parametrize("setting", ["pass", "gc.disable()", "gc.set_threshold(0)"])
@pytest.mark.parametrize("sqlalchemy", ["pass", "sys.modules['sqlalchemy'] = None"])
def test_the_collector_is_left_as_the_application_set_it(output_of, setting, sqlalchemy):
    program = f"""
    import contextlib, gc, sys
    {setting}
    {sqlalchemy}
    def settings():
        return gc.isenabled(), gc.get_threshold(), gc.get_freeze_count()
    before = settings()
    with contextlib.suppress(ImportError):
        from statemachine import Engine
    print(settings() == before)
    """
    assert output_of(program) == ["True"]


@pytest.mark.skipif(not hasattr(os, "fork"), reason="it forks")
@pytest.mark.parametrize("use", ["package.slow.VALUE", "importing.import_many('package.slow')"])
def test_a_fork_waits_for_another_threads_import(output_of, tmp_path, use):
    (tmp_path / "package").mkdir()
    (tmp_path / "package/__init__.py").write_text(
        "from statemachine.importing import defer\ndefer(__name__, 'slow')"
    )
    (tmp_path / "package/slow.py").write_text(
        "from __main__ import begun, forking\nbegun.set()\nforking.wait()\nVALUE = 1"
    )
    program = f"""
    import gc, os, sys, threading
    import package
    from statemachine import importing

    begun, forking = threading.Event(), threading.Event()
    os.register_at_fork(before=forking.set)
    threading.Thread(target=lambda: {use}).start()
    begun.wait()
    if os.fork() == 0:
        print("VALUE" in vars(sys.modules["package.slow"]), gc.isenabled(), flush=True)
        os._exit(0)
    os.wait()
    """
    assert output_of(program) == ["True", "True"]
