"""Which store a server opens, and which it refuses."""

import sqlite3
import stat
from contextlib import closing

import pytest
from alembic.autogenerate import compare_metadata
from alembic.migration import MigrationContext

from yoloserve.service.errors import BadOption
from yoloserve.service.settings import Settings
from yoloserve.service.store import schema, start
from yoloserve.service.store.address import store_url
from yoloserve.service.store.database import VERSION_TABLE, Database, StoreAway
from yoloserve.service.store.store import Store


def test_the_migrations_make_todays_tables_and_a_newer_schema_is_refused(address):
    with closing(Database(store_url(address, 0))) as database, database.writing() as connection:
        context = MigrationContext.configure(connection, opts={"version_table": VERSION_TABLE})
        assert compare_metadata(context, schema.metadata) == []
        connection.exec_driver_sql(f"UPDATE {VERSION_TABLE} SET version_num = '99'")
    with pytest.raises(BadOption, match="a newer yoloserve has written it") as refusal:
        start.check_store(Settings(store=address))
    assert "s3cr" not in str(refusal.value)


def test_two_servers_of_one_user_share_no_file(tmp_path, monkeypatch, caplog):
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    monkeypatch.setattr(start, "LOCK_SECONDS", 0)
    first = start.with_store_named(Settings(port=8000))
    with closing(Database(store_url(first.store, 0))) as database:
        database.open()
        assert stat.S_IMODE(database.file.stat().st_mode) == 0o600
        start.check_store(start.with_store_named(Settings(port=8001, camera=["a=0"])))
        assert "has store-8000.db" in caplog.text
        (tmp_path / "link.db").symlink_to(first.store)
        with pytest.raises(BadOption, match="another server is using it"):
            start.check_store(Settings(store=str(tmp_path / "link.db")))


@pytest.mark.parametrize(
    ("given", "fault"),
    [
        ("mysql://me:s3cret@127.0.0.1/shop", "must be a file's path, or postgresql://"),
        ("host=127.0.0.1 password=s3cret", "must be a file's path"),
        ("postgresql://me:s3cret@x@127.0.0.1/shop", "write @ as %40"),
        ("postgresql://me:s3cret/shop", "must be a file's path"),
        ("cameras.yaml", "it is not a SQLite file"),
        (".", "it is a folder"),
    ],
)
def test_a_wrong_store_is_named_and_left_as_it_was(given, fault, tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    (file := tmp_path / "cameras.yaml").write_text(text := "cameras: {}\n" * 100)
    with pytest.raises(BadOption, match=fault) as refusal:
        start.check_store(Settings(store=given))
    assert "s3cret" not in str(refusal.value) and file.read_text() == text


def test_an_address_may_be_as_a_secrets_file_has_it():
    clean = store_url("postgresql://me:pw@127.0.0.1/shop", 0)
    assert store_url("\ufeffPostgres://me:pw@127.0.0.1/shop\r\n", 0) == clean


@pytest.mark.slow
def test_a_database_that_was_made_with_no_locale_keeps_any_name(postgresql):
    address = postgresql.new_database("ENCODING 'SQL_ASCII' TEMPLATE template0 LOCALE 'C'")
    store = Store(store_url(address, 0))
    with closing(store.database):
        store.save_camera_settings({"café": "入口"})
        assert store.camera_settings() == {"café": "入口"}


@pytest.mark.slow
def test_tables_that_vanish_are_left_for_a_backup_until_the_next_start(postgresql):
    url = store_url(postgresql.new_database(), 0)
    running, restarted = Store(url), Store(url)
    with closing(running.database), closing(restarted.database):
        with running.database.writing() as connection:
            connection.exec_driver_sql("DROP SCHEMA public CASCADE; CREATE SCHEMA public")
        for _ in range(2):
            with pytest.raises(StoreAway, match="does not exist"):
                running.last_id()
        assert restarted.last_id() == running.last_id() == 0


def test_another_programs_database_is_refused(tmp_path):
    with closing(sqlite3.connect(tmp_path / "till.db")) as other:
        other.execute("CREATE TABLE events (what)")
    with pytest.raises(BadOption, match="another program has its table events"):
        start.check_store(Settings(store=str(tmp_path / "till.db")))


def test_a_file_that_anyone_could_read_becomes_private(tmp_path):
    (file := tmp_path / "store.db").touch()
    file.chmod(0o644)
    with closing(Database(store_url(str(file), 0))) as database:
        database.open()
        parts = set(tmp_path.iterdir()) - {tmp_path / "store.db.lock"}
        assert [stat.S_IMODE(one.stat().st_mode) for one in parts] == [0o600] * 3


def test_a_file_that_is_removed_is_begun_again(tmp_path, caplog):
    store = Store(store_url(str(tmp_path / "store.db"), 0))
    with closing(store.database):
        store.save_camera_settings({"door": 1})
        (tmp_path / "store.db").unlink()
        assert store.camera_settings() == {} and "has been removed" in caplog.text
        store.save_camera_settings({"door": 2})
    assert Store(store.database.url).camera_settings() == {"door": 2}
