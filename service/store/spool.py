"""What a server could not store before it stopped, in local files for its next start."""

import base64
import hashlib
import logging
from collections.abc import Collection, Mapping
from pathlib import Path
from typing import Any, NamedTuple, get_args

import orjson
from sqlalchemy import URL, Connection, select, update

from yoloserve.engines.storage import replacing

from . import schema
from .address import default_path, shown
from .records import NewEvent, Numbered, Record

log = logging.getLogger(__name__)

CHANGES = ".cameras.json"
KINDS = {kind.__name__: kind for kind in get_args(Record)}


class Spooled(NamedTuple):
    servers: list[str]  # that received them
    records: list[Numbered]


def spool_path(store: URL, port: int) -> Path:
    """Not beside the store, whose disk may be the one that is full."""
    digest = hashlib.sha256(shown(store).encode()).hexdigest()[:12]
    return default_path(port).with_name(f"waiting-{port}-{digest}.json")


def save(path: Path, spooled: Spooled) -> None:
    rows = [(host, number, type(one).__name__, *one) for host, number, one in spooled.records]
    _write(path, {"servers": spooled.servers, "records": rows})


def load(path: Path) -> Spooled:
    try:
        content = orjson.loads(path.read_bytes())
        return Spooled(content["servers"], [_numbered(*row) for row in content["records"]])
    except FileNotFoundError:
        pass
    except (OSError, ValueError, LookupError, TypeError) as error:
        log.error("the events in %s are lost, as it cannot be read; delete it: %s", path, error)
    return Spooled([], [])


def save_changes(spool: Path, changes: Mapping[str, Any]) -> None:
    """Those for `Store.save_camera_settings`. With none, their file is deleted."""
    path = spool.with_suffix(CHANGES)
    try:
        if changes:
            _write(path, changes)
        elif path.exists():
            path.unlink()
    except OSError as error:
        log.error("cannot write %s: %s", path, error.strerror)


def load_changes(spool: Path) -> dict[str, Any]:
    path = spool.with_suffix(CHANGES)
    try:
        return orjson.loads(path.read_bytes())
    except FileNotFoundError:
        pass
    except (OSError, ValueError) as error:
        log.error("the changes in %s are lost, as it cannot be read; delete it: %s", path, error)
    return {}


def take_over(connection: Connection, server: str, ended: Collection[str]) -> dict[str, int]:
    """Their leases pass to `server`, so that their open stays end as their own records say.

    Returns each host's last stored number. Any server may have stored some, and died before it
    could delete the file.
    """
    leases = schema.leases
    connection.execute(update(leases).where(leases.c.holder.in_(ended)).values(holder=server))
    numbers: dict[str, int] = {}
    for stored in connection.scalars(select(schema.servers.c.stored)):
        for host, number in orjson.loads(stored).items():
            numbers[host] = max(number, numbers.get(host, 0))
    return numbers


def _write(path: Path, content: object) -> None:
    path.parent.mkdir(0o700, parents=True, exist_ok=True)
    with replacing(path) as scratch:
        scratch.chmod(0o600)  # it may hold pictures or passwords
        scratch.write_bytes(orjson.dumps(content, lambda jpeg: base64.b64encode(jpeg).decode()))


def _numbered(host: str, number: int, kind: str, *fields: Any) -> Numbered:
    record = KINDS[kind](*fields)
    if isinstance(record, NewEvent) and record.picture:
        record = record._replace(picture=base64.b64decode(record.picture))
    return Numbered(host, number, record)
