"""Where the database is, and databases that can't be used."""

import json
import sqlite3
from contextlib import closing

import pytest
import sqlalchemy as sa

from statemachine import Engine, InvalidArgument, StorageError, task
from statemachine.storage import schema
from statemachine.storage.opening import open_database
from tests.postgres import free_port, sqlalchemy_engine
from tests.support import (
    PATIENCE,
    Map,
    Pass,
    Task,
    flow,
    in_thread,
    machine,
    sql,
    until,
    working,
)

pytestmark = pytest.mark.usefixtures("no_tables")

ECHO = machine(A=Task("echo"))


def test_the_default_is_the_environments_else_a_file_here(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    Engine().close()
    monkeypatch.setenv("STATEMACHINE_DB", "sqlite:///named.db")
    Engine().close()
    Engine(tmp_path / "a path ?#%41.db").close()
    Engine("sqlite://").close()
    found = sorted(path.name for path in tmp_path.iterdir())
    assert found == ["a path ?#%41.db", "named.db", "statemachine.db"]


def test_each_engine_in_memory_has_its_own(make):
    make().run(ECHO)
    assert make().list() == []


def test_sqlite_commits_are_durable(make, sqlite_url):
    @task(transactional=True)
    def look(payload, ctx):
        pragmas = ("journal_mode", "synchronous")
        return [ctx.connection.exec_driver_sql(f"PRAGMA {name}").scalar() for name in pragmas]

    assert make(look, url=sqlite_url).run(machine(A=Task("look"))).output == ["wal", 2]


def test_our_tables_keep_to_their_prefix(make, url, application):
    make().run(ECHO)
    names = sa.inspect(application).get_table_names()
    assert [name for name in names if not name.startswith("statemachine_")] == ["orders"]


@pytest.mark.parametrize("place", ["notes.txt", "absent/state.db", "."])
def test_a_path_that_is_no_database(tmp_path, place):
    (tmp_path / "notes.txt").write_text("milk, eggs\n" * 200)
    with pytest.raises(StorageError, match=tmp_path.name):
        Engine(tmp_path / place)
    assert [path.read_text() for path in tmp_path.iterdir()] == ["milk, eggs\n" * 200]


def test_a_server_that_is_not_there_is_named_without_the_password():
    with pytest.raises(StorageError, match=r"127\.0\.0\.1") as caught:
        Engine(f"postgresql://me:hunter2@127.0.0.1:{free_port()}/db")
    assert "hunter2" not in str(caught.value)


def test_a_foreign_table_under_our_name_is_left_alone(url):
    sql(url, "CREATE TABLE statemachine_executions (theirs INTEGER)")
    with pytest.raises(StorageError, match="statemachine_executions"):
        Engine(url)
    inspector = sa.inspect(sqlalchemy_engine(url, poolclass=sa.NullPool))
    assert inspector.get_table_names() == ["statemachine_executions"]


def test_a_newer_database_is_refused_untouched(make, url, tmp_path):
    with make() as engine:
        engine.start(ECHO)
    sql(url, "UPDATE statemachine_version SET version_num = '9999'")
    files = {path: path.read_bytes() for path in tmp_path.iterdir()}
    with pytest.raises(StorageError, match="newer release"):
        Engine(url)
    assert {path: path.read_bytes() for path in tmp_path.iterdir()} == files
    assert sql(url, "SELECT * FROM statemachine_version") == [("9999",)]


def test_a_read_only_database_can_be_read_and_says_why_not_written(make, tmp_path):
    with make(url=tmp_path / "state.db") as engine:
        ended = engine.run(ECHO, 5, name="x")
    calls = []
    engine = make(
        task("note")(lambda payload: calls.append(1)),
        url=f"sqlite:///file:{tmp_path / 'state.db'}?mode=ro&uri=true",
    )
    assert engine.list() == [ended]
    engine.replay("x")
    for begin in (engine.start, engine.run):
        with pytest.raises(StorageError, match="readonly"):
            begin(machine(A=Task("note")))
    assert calls == []


@pytest.fixture
def disk(tmp_path):
    """An engine on a SQLite file that can't grow past `disk.pages`."""
    engine = sa.create_engine(f"sqlite:///{tmp_path / 'state.db'}")
    engine.pages = 10**6

    @sa.event.listens_for(engine, "checkout")
    def limit(connection, *_):
        connection.execute(f"PRAGMA max_page_count = {engine.pages}")

    yield engine
    engine.dispose()


def test_a_full_database_refuses_a_start_and_keeps_a_result_in_hand(make, disk, tmp_path, caplog):
    calls = []

    @task
    def work(payload):
        calls.append(payload)
        disk.pages = 1
        return "x" * 100_000

    engine = make(work, url=disk)
    running = in_thread(engine.run, machine(A=Task("work")), name="x")
    until(lambda: "disk is full" in caplog.text)
    with pytest.raises(StorageError, match="disk is full"):
        engine.start(ECHO, "x" * 100_000)
    disk.pages = 10**6
    running.exception(PATIENCE)  # on a slow machine, it has already given up waiting
    assert engine.resume("x").output == "x" * 100_000
    assert (len(calls), len(engine.list())) == (1, 1)
    with closing(sqlite3.connect(tmp_path / "state.db")) as connection:
        assert connection.execute("PRAGMA integrity_check").fetchall() == [("ok",)]


def test_the_memory_column_is_switched_both_ways_under_a_worker(make, postgres_url):
    odd = {"zulu": 1, "b": "a\0b", "big": 10**30, "float": 1.0}
    definition = machine(A=Pass(Memory={"f.$": "$"}), B=Task("event:go"), C=Pass(Memory={"n": 1}))
    database = open_database(postgres_url)
    with working(make(url=postgres_url)) as engine, closing(database):
        for kind in ("json", "text"):
            # Enough of them that the driver has prepared its statements for the old type.
            waiting = [engine.run(definition, odd) for _ in range(8)]
            database.write(lambda t, kind=kind: schema.switch_memory_column(t, kind))
            assert database.read(schema.memory_column_type) == kind
            for execution in waiting:
                assert repr(engine.get(execution.name).memory) == repr({"f": odd})
                engine.send(execution.name, "go")
                ended = engine.wait(execution.name, timeout=PATIENCE)
                assert repr(ended.memory) == repr({"f": odd, "n": 1})
    stored = sql(postgres_url, "SELECT memory FROM statemachine_executions")
    assert [json.loads(text) for (text,) in stored] == [{"f": odd, "n": 1}] * 16


def test_many_rows_never_go_to_postgres_in_a_pipeline(make, postgres_url):
    """The server's idle timeout doesn't run within one, so a frozen worker would keep its locks."""
    application, pipelined = sqlalchemy_engine(postgres_url), []
    sa.event.listen(application, "do_executemany", lambda _, sql, *__: pipelined.append(sql))
    engine = make(url=application)
    definition = machine(
        Ask=Map(flow(Call=Task("echo.waitForTaskToken", TimeoutSeconds=60)), Memory={"all.$": "$"}),
        First=Task("event:go"),
        Second=Task("event:go"),
    )
    texts = ["NULL", '{"a", \\}', "\x00 é 🙂", ""] * 13
    names = ["a", "b"]
    engine.start_many(definition, [texts] * len(names), names=names)
    engine.work(until_idle=True)
    assert [token.payload for token in engine.get("b").tokens] == texts
    with application.begin() as connection:
        for name in names:
            engine.send(name, "go", connection=connection)
            engine.send(name, "go", texts, connection=connection)
    for token in engine.tokens():
        engine.send_task_success(token.token, token.payload)
    engine.work(until_idle=True)
    found = [(e.output, e.memory) for e in engine.list()]
    engine.close()
    application.dispose()
    assert found == [(texts, {"all": texts})] * len(names)
    assert pipelined == []


@pytest.mark.parametrize(
    "given", ["sqlite://x.db", "sqlite:///x.db?timeout=soon", "postgresql://127.0.0.1/db?port=x"]
)
def test_a_mistyped_url_is_explained(given, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    with pytest.raises(InvalidArgument, match="URL"):
        Engine(given)
