"""SQLite, in WAL mode. It has one writer at a time, and file locks show which processes live."""

import glob
import os
import sqlite3
import threading
import time
from collections.abc import Callable
from contextlib import ExitStack, closing, suppress
from pathlib import Path
from typing import Any, cast

import sqlalchemy as sa
from sqlalchemy.dialects.sqlite import insert

from statemachine.errors import InvalidArgument, StorageError
from statemachine.storage.db.dialect import Bounds, Dialect, Writer
from statemachine.storage.db.failures import MOVED, UNFINISHED, Trouble
from statemachine.storage.db.transaction import BUSY_SECONDS

_ADVICE = {
    sqlite3.SQLITE_NOTADB: "it is some other kind of file, so give another path",
    sqlite3.SQLITE_READONLY: "make the file and its folder writable",
    sqlite3.SQLITE_CANTOPEN: "check that its folder exists and can be written",
    sqlite3.SQLITE_FULL: "free some space and try again; all that was committed is kept",
    sqlite3.SQLITE_IOERR: "check the disk and its free space; all that was committed is kept",
    sqlite3.SQLITE_CORRUPT: "restore it from a backup",
    sqlite3.SQLITE_BUSY: "another connection is keeping a write transaction open",
}

_TROUBLES = {
    **dict.fromkeys(_ADVICE, Trouble.UNAVAILABLE),
    sqlite3.SQLITE_NOMEM: Trouble.UNAVAILABLE,
    sqlite3.SQLITE_PERM: Trouble.UNAVAILABLE,
    sqlite3.SQLITE_BUSY: Trouble.CONTENDED,
    sqlite3.SQLITE_LOCKED: Trouble.CONTENDED,
    sqlite3.SQLITE_PROTOCOL: Trouble.CONTENDED,
}

_LOG_PAGES = 250
_MISSING_TABLE = "no such table: statemachine_"

# Since Python 3.12 a connection has `autocommit`. Only in this mode does a transaction begin when
# we say BEGIN, and end when we call `commit`.
_LEGACY_TRANSACTION_CONTROL = -1


def _driver(connection: sa.Connection) -> sqlite3.Connection:
    return connection.connection.dbapi_connection  # type: ignore[return-value]


def in_memory(url: sa.URL) -> bool:
    return url.database in (None, "", ":memory:") or url.query.get("mode") == "memory"


def create_engine(url: sa.URL) -> sa.Engine:
    pool: dict[str, Any] = {"poolclass": sa.StaticPool} if in_memory(url) else {"max_overflow": -1}
    arguments = {"check_same_thread": False, "timeout": BUSY_SECONDS}
    if url.host or url.username:
        raise InvalidArgument(
            "a SQLite URL has three slashes, as in sqlite:///state.db, or four before a full path"
        )
    try:
        engine = sa.create_engine(url, isolation_level="AUTOCOMMIT", connect_args=arguments, **pool)
    except (sa.exc.ArgumentError, TypeError, ValueError) as error:
        raise InvalidArgument(f"an option in the SQLite URL can't be read: {error}") from None

    @sa.event.listens_for(engine, "connect")
    def keep_the_log_short(driver: sqlite3.Connection, _: Any) -> None:
        # A short log is soon written over, and syncing that is cheaper than syncing a growing file.
        driver.execute(f"PRAGMA wal_autocheckpoint={_LOG_PAGES}")

    return engine


class SQLite(Dialect):
    name = "sqlite"
    poll_seconds = 0.1
    one_writer = True
    carries_hints = False
    now = sa.literal_column("(julianday('now') - 2440587.5) * 86400", sa.Double)
    # The first counts other connections' commits, and the second this one's changes.
    changes = "SELECT data_version, total_changes() FROM pragma_data_version"

    def __init__(self, engine: sa.Engine, supplied: sa.Engine | None) -> None:
        if sqlite3.sqlite_version_info < (3, 35):
            raise StorageError(f"this Python has SQLite {sqlite3.sqlite_version}; 3.35 is needed")
        self.engine, self.supplied = engine, supplied
        self.one_connection = in_memory(engine.url)
        if self.one_connection and not isinstance(engine.pool, sa.StaticPool):
            raise InvalidArgument(
                "this in-memory engine gives each thread a database of its own; pass 'sqlite://', "
                "or create it with poolclass=StaticPool and check_same_thread=False"
            )
        self._path = ""

    @staticmethod
    def insert(table: sa.Table) -> Any:
        return insert(table)

    def connect(self) -> sa.Connection:
        connection = self.engine.connect()
        if self.supplied is not None:
            driver: Any = _driver(connection)
            if driver.isolation_level is not None:  # the engine's own level overrode ours
                connection.execution_options(isolation_level="AUTOCOMMIT")
            if isinstance(autocommit := getattr(driver, "autocommit", None), bool):
                connection.info["statemachine_autocommit"] = autocommit
                driver.autocommit = True  # which ends the transaction that False keeps open
                driver.autocommit = _LEGACY_TRANSACTION_CONTROL
        return connection

    def release(self, connection: sa.Connection) -> None:
        self._undo_task(connection)
        if (autocommit := connection.info.pop("statemachine_autocommit", None)) is not None:
            cast(Any, _driver(connection)).autocommit = autocommit

    def is_reusable(self, connection: sa.Connection) -> bool:
        return True

    def is_lost(self, driver: Any) -> bool:
        return False

    def is_read_only_error(self, error: BaseException) -> bool:
        return False

    def drop_connections(self, connection: sa.Connection) -> None:
        return None

    def autocommits(self, connection: sa.Connection) -> bool:
        driver = _driver(connection)
        autocommit = getattr(driver, "autocommit", None)
        return autocommit if isinstance(autocommit, bool) else driver.isolation_level is None

    def begin(
        self, connection: sa.Connection, bounds: Bounds | None, for_task: bool, is_direct: bool
    ) -> None:
        driver = _driver(connection)
        if driver.in_transaction:  # an application's listener said BEGIN, which takes no lock
            driver.rollback()
        if "statemachine" not in connection.info:
            driver.execute("PRAGMA synchronous=FULL")
            # On macOS, a plain fsync leaves the data in the drive's cache. Others ignore these.
            driver.execute("PRAGMA fullfsync=ON")
            driver.execute("PRAGMA checkpoint_fullfsync=ON")
            driver.execute(f"PRAGMA busy_timeout={BUSY_SECONDS * 1000}")
            connection.info["statemachine"] = True
        driver.execute("BEGIN IMMEDIATE")
        if for_task:
            connection.info["statemachine_task"] = (driver.row_factory, driver.text_factory)

    def rebound(self, transaction: Writer, bounds: Bounds) -> None:
        transaction.attempt(self._undo_task, transaction.connection)

    @staticmethod
    def _undo_task(connection: sa.Connection) -> None:
        if before := connection.info.pop("statemachine_task", None):
            driver = _driver(connection)
            driver.row_factory, driver.text_factory = before
            if driver.execute("PRAGMA query_only").fetchone()[0]:
                driver.execute("PRAGMA query_only=OFF")

    def in_transaction(self, connection: sa.Connection) -> bool:
        return _driver(connection).in_transaction

    def interrupt(self, connection: sa.Connection) -> None:
        _driver(connection).interrupt()

    def classify(self, error: BaseException) -> tuple[Trouble, str]:
        code = getattr(error, "sqlite_errorcode", 0) & 0xFF
        if code == sqlite3.SQLITE_ERROR and _MISSING_TABLE in str(error):
            return Trouble.UNAVAILABLE, ""
        return _TROUBLES.get(code, Trouble.REFUSED), _ADVICE.get(code, "")

    def reason_for_closing(self, error: BaseException) -> str | None:
        if not self._path or _MISSING_TABLE not in str(error):
            return None
        # Not through the pool, whose only connection may be the one that failed.
        file = f"{Path(self._path).as_uri()}?mode=ro"
        with suppress(sqlite3.Error), closing(sqlite3.connect(file, uri=True)) as probe:
            for (found,) in probe.execute("SELECT version_num FROM statemachine_version"):
                return str(found) if found.startswith((MOVED, UNFINISHED)) else None
        return None

    def make_durable(self) -> None:
        with self.connect() as connection, ExitStack() as cleanup:
            cleanup.callback(self.release, connection)
            driver = _driver(connection)
            self._path = driver.execute("PRAGMA database_list").fetchone()[2]
            give_up = time.monotonic() + BUSY_SECONDS
            while self._path:
                try:
                    driver.execute("PRAGMA journal_mode=WAL").fetchall()
                    break
                except sqlite3.OperationalError as error:
                    if error.sqlite_errorcode & 0xFF == sqlite3.SQLITE_READONLY:
                        break  # it can still be read, and a write will say what is wrong
                    # Changing the mode doesn't wait for other processes, whatever the timeout.
                    busy = self.classify(error)[0] is Trouble.CONTENDED
                    if not busy or time.monotonic() > give_up:
                        raise
                    time.sleep(0.01)

    def lock_schema(self, transaction: Writer) -> None:
        transaction.begin()

    @staticmethod
    def json_value(parameter: sa.ColumnElement[str]) -> sa.ColumnElement[Any]:
        return parameter

    def notify(self, transaction: Writer) -> None:
        return None

    def listen(self, on_hint: Callable[[], None], stopped: threading.Event) -> None:
        stopped.wait()

    # A worker's presence is an exclusive lock on an empty database of its own. The system drops it
    # when the process dies, and SQLite's locking works between threads and on every platform.

    def _presence_file(self, owner: str) -> Path:
        return Path(f"{os.path.realpath(self._path)}-worker-{owner}")

    def hold_presence(self, owner: str) -> Callable[[], None]:
        if not self._path:
            return lambda: None
        prefix = str(self._presence_file(""))
        for other in glob.glob(glob.escape(prefix) + "*"):
            with suppress(OSError):  # remove dead processes' files; a new one may be unlocked
                if os.path.getmtime(other) < time.time() - 60:
                    self.is_gone(other.removeprefix(prefix))
        file = self._presence_file(owner)
        lock = sqlite3.connect(file, isolation_level=None, check_same_thread=False)
        lock.execute("PRAGMA journal_mode=OFF")
        lock.execute("BEGIN EXCLUSIVE")

        def release() -> None:
            lock.close()
            file.unlink(missing_ok=True)

        return release

    def is_gone(self, owner: str) -> bool:
        if not self._path or not owner.isalnum():
            return False
        file = self._presence_file(owner)
        try:
            with closing(sqlite3.connect(f"{file.as_uri()}?mode=ro", uri=True, timeout=0)) as probe:
                probe.execute("PRAGMA schema_version")
        except sqlite3.Error:
            return not file.exists()
        with suppress(OSError):
            file.unlink()
        return True
