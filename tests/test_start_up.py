"""What a new process imports on its way to a first result, and how."""

import subprocess
import sys
from textwrap import dedent

import pytest

PLAIN_RUN = """
import sys
from statemachine import Engine, Machine, task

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
    *("sqlalchemy.dialects.postgresql", "sqlalchemy.orm"),
)


@pytest.fixture
def output_of(tmp_path):
    def run(*parts):
        command = [sys.executable, "-c", "\n".join(map(dedent, parts))]
        return subprocess.check_output(command, cwd=tmp_path, text=True, timeout=120).split()

    return run


def test_a_plain_run_imports_no_library_that_it_does_not_use(output_of):
    for _database in ("new", "existing"):
        imported = output_of(PLAIN_RUN, "print(*sys.modules)")
        assert "sqlalchemy.dialects.sqlite" in imported
        assert set(imported) & set(UNWANTED) == set()


@pytest.mark.parametrize("setting", ["pass", "gc.disable()", "gc.set_threshold(0)", "gc.freeze()"])
@pytest.mark.parametrize("sqlalchemy", ["pass", "sys.modules['sqlalchemy'] = None"])
def test_the_collector_is_left_as_the_application_set_it(output_of, setting, sqlalchemy):
    program = f"""
    import contextlib, gc, sys
    {setting}
    {sqlalchemy}
    def settings():
        return gc.isenabled(), gc.get_threshold(), gc.get_freeze_count() > 0
    before = settings()
    with contextlib.suppress(ImportError):
        from statemachine import Engine
    print(settings() == before)
    """
    assert output_of(program) == ["True"]
