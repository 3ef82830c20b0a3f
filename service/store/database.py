"""Connections to a store. What SQLite and PostgreSQL do differently is all in this file."""

import logging
import os
import stat
import threading
from collections.abc import Iterator, Mapping, Sequence
from contextlib import contextmanager, suppress
from functools import cache
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from sqlalchemy import URL, Connection, Insert, Table, create_engine, event, inspect, text
from sqlalchemy.dialects import postgresql, sqlite
from sqlalchemy.exc import DBAPIError, SQLAlchemyError

from ..errors import Unavailable
from . import schema
from .address import file_of

log = logging.getLogger(__name__)

REVISION, VERSION_TABLE = "1", "yoloserve_version"
WAIT_SECONDS = 5  # for a connection, or for another writer
POSTGRESQL = {
    "application_name": "yoloserve",
    "client_encoding": "utf8",  # or a database that was made with no locale gives bytes
    "connect_timeout": str(WAIT_SECONDS),
    # A host that has vanished sends no reset, and TCP's own patience is a quarter of an hour.
    "tcp_user_timeout": "10000",
    "keepalives_idle": "5",
    "keepalives_interval": "2",
}

_migrating = threading.Lock()  # Alembic keeps its context in globals


class StoreAway(Unavailable):
    """It cannot be reached, read or written. `cause` may name the server's files and hosts."""

    def __init__(self, cause: str = "") -> None:
        super().__init__(cause)
        self.cause = cause

    def __str__(self) -> str:
        return f"the store is away: {self.cause}"


class WrongStore(StoreAway):
    """Waiting will not help."""


class Database:
    """Any thread may use it. It is opened by its first use, and again if its file is removed."""

    def __init__(self, url: URL) -> None:
        self.url, self.file = url, file_of(url)
        self.renewals = 0  # times that its file was found removed
        self._opening = threading.Lock()
        self._is_open = self._is_closed = False
        self._lock: FileLock | None = None
        if self.file:
            self._engine = create_engine(url, connect_args={"timeout": WAIT_SECONDS})
            event.listen(self._engine, "connect", _set_up_sqlite)
        else:
            url = url.set(query=POSTGRESQL | dict(url.query))
            # Prepared statements would not pass through PgBouncer.
            options = {"prepare_threshold": None}
            self._engine = create_engine(url, pool_pre_ping=True, connect_args=options)

    @contextmanager
    def reading(self) -> Iterator[Connection]:
        with _as_store_errors():
            self.open()
            with self._engine.connect() as connection:
                yield connection

    @contextmanager
    def writing(self) -> Iterator[Connection]:
        """One transaction."""
        with _as_store_errors():
            self.open()
            with self._transaction() as connection:
                yield connection

    def open(self, patience: float = 0) -> None:
        """Creates or upgrades the tables. `patience` is for a server that still has the file."""
        with self._opening, _as_store_errors():
            if self._is_closed:
                raise StoreAway("the server is stopping")
            if self._is_open and self.file and not self.file.exists():
                log.error("the store %s has been removed, so a new one is begun", self.file)
                self._disconnect()  # or SQLite would go on writing to a file that nobody can find
                self.renewals += 1
            if not self._is_open:
                if self.file:
                    self._take(self.file, patience)
                with self._transaction() as connection:
                    _migrate(connection)
                if self.file:
                    _keep_private(self.file)
                self._is_open = True

    def close(self) -> None:
        self._is_closed = True
        self._disconnect()

    def _disconnect(self) -> None:
        self._is_open = False
        self._engine.dispose()
        if self._lock:
            self._lock.release(force=True)

    @contextmanager
    def _transaction(self) -> Iterator[Connection]:
        with self._engine.begin() as connection:
            # A server that froze in a transaction must not keep the others from writing.
            timeout = "SET LOCAL idle_in_transaction_session_timeout = '10s'"
            connection.exec_driver_sql("BEGIN IMMEDIATE" if self.file else timeout)
            yield connection

    def _take(self, file: Path, patience: float) -> None:
        if file.is_dir():
            raise WrongStore(f"it is a folder; name a file, such as {file.name}/store.db")
        file.parent.mkdir(0o700, parents=True, exist_ok=True)
        self._lock = self._lock or FileLock(f"{os.path.realpath(file)}.lock", thread_local=False)
        try:
            self._lock.acquire(patience)
        except Timeout:
            raise WrongStore("another server is using it; give each its own --store") from None
        if not file.exists():
            file.touch(0o600)  # it will hold cameras' passwords and pictures


def upsert(connection: Connection, table: Table, rows: Sequence[Mapping[str, Any]]) -> None:
    if rows:
        connection.execute(_upsert(connection.dialect.name, table), rows)


@cache
def _upsert(dialect: str, table: Table) -> Insert:
    insert = sqlite.insert(table) if dialect == "sqlite" else postgresql.insert(table)
    values = {one.name: insert.excluded[one.name] for one in table.c if not one.primary_key}
    return insert.on_conflict_do_update(index_elements=table.primary_key, set_=values)


def _set_up_sqlite(connection: Any, _: object) -> None:
    connection.isolation_level = None  # Python's own BEGIN would leave CREATE TABLE out
    connection.execute("PRAGMA journal_mode = WAL")  # readers and the writer do not wait
    connection.execute("PRAGMA synchronous = FULL")  # a commit outlasts a power cut
    connection.execute(f"PRAGMA journal_size_limit = {32 << 20}")


def _keep_private(file: Path) -> None:
    """One that was copied from a backup has the usual permissions."""
    for part in (Path(os.path.realpath(file) + suffix) for suffix in ("", "-wal", "-shm")):
        with suppress(FileNotFoundError):
            if part.stat().st_mode & stat.S_IROTH and part.stat().st_uid == os.geteuid():
                part.chmod(0o600)
                log.info("%s may hold passwords, so from now on only its owner may read it", part)


def _migrate(connection: Connection) -> None:
    found = None
    if inspect(connection).has_table(VERSION_TABLE):
        found = connection.scalar(text(f"SELECT version_num FROM {VERSION_TABLE}"))
    if found == REVISION:
        return
    if found and int(found) > int(REVISION):
        raise WrongStore(
            f"a newer yoloserve has written it (schema {found}, and this one knows {REVISION}); "
            "upgrade, or give another --store"
        )
    if not found and (
        taken := schema.metadata.tables.keys() & inspect(connection).get_table_names()
    ):
        raise WrongStore(
            f"another program has its table {min(taken)} there; give --store a database of its own"
        )
    from alembic import command, config  # which takes a while, and is seldom needed

    logging.getLogger("alembic").setLevel(logging.WARNING)
    setup = config.Config(attributes={"connection": connection, "version_table": VERSION_TABLE})
    folder = Path(__file__).with_name("migrations")
    setup.set_main_option("script_location", str(folder).replace("%", "%%"))
    with _migrating:
        command.upgrade(setup, REVISION)


@contextmanager
def _as_store_errors() -> Iterator[None]:
    try:
        yield
    except DBAPIError as error:  # whose own text has the statement and its values
        cause = str(error.orig).strip().partition("\n")[0]
        if getattr(error.orig, "sqlite_errorname", None) == "SQLITE_NOTADB":
            raise WrongStore("it is not a SQLite file; give another --store") from None
        raise StoreAway(cause) from None
    except SQLAlchemyError as error:
        raise StoreAway(type(error).__name__) from error
    except OSError as error:
        raise StoreAway(error.strerror or str(error)) from None
