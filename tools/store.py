"""Measures the store: how many events it takes in a second, and how fast a full one answers.

    python -m tools.store write STORE
    python -m tools.store fill STORE
    python -m tools.store read STORE

STORE is a value of --store. `write` and `fill` need an empty one, and `read` one that is filled.
Each figure also has this process's CPU time, which with SQLite is that of the whole store.
"""

import itertools
import json
import random
import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import closing, contextmanager
from zoneinfo import ZoneInfo

import typer
from sqlalchemy import text

from yoloserve.service.server.cameras.host import GATHER_SECONDS
from yoloserve.service.server.cameras.outbox import Outbox
from yoloserve.service.server.hub.cameras import CAMERAS_EACH
from yoloserve.service.store.address import store_url
from yoloserve.service.store.counts import CountsQuery, counts_csv, counts_json
from yoloserve.service.store.records import EventQuery, NewEvent
from yoloserve.service.store.store import Store
from yoloserve.service.store.writer import Writer
from yoloserve.service.video.frames import Event, FrameResult

DAY, MONTH = 86400, 30 * 86400
COUNTS = {"entrance": {"in": 0, "out": 0}, "queue": {"inside": 0}}

app = typer.Typer(help=__doc__, add_completion=False)


def visits() -> Iterator[Event]:
    """Each comes in, queues, and goes out."""
    for track in itertools.count(1):
        label = random.choice(["person", "person", "person", "dog", "bicycle"])
        yield Event("cross", "entrance", "in", track, label)
        yield Event("enter", "queue", "in", track, label)
        yield Event("exit", "queue", "out", track, label, round(random.uniform(1, 60), 3))
        yield Event("cross", "entrance", "out", track, label)


def add_frame(outbox: Outbox, camera: str, when: float, events: list[Event]) -> None:
    outbox.follow(camera, FrameResult(1920, 1080, [], 1, when, events, COUNTS), patience=DAY)


def send(outbox: Outbox, host: str, writer: Writer) -> None:
    outbox.acknowledge(writer.receive(host, outbox.next_batch({})))


@contextmanager
def writing(address: str, cameras: list[str]) -> Iterator[Writer]:
    store = Store(store_url(address, 0))
    if store.last_id():
        raise typer.BadParameter("it has events already; give an empty store")
    writer = Writer(store, "tools.store", 90, lambda: None)
    writer.want(cameras)
    try:
        yield writer
    finally:
        writer.close(60)


@app.command()
def write(store: str, rate: int = 5000, seconds: float = 20, cameras: int = 112) -> None:
    """Offer this many events a second, as hosts do. It has kept up if `late_seconds` is small."""
    sources = {f"camera-{number}": visits() for number in range(cameras)}
    outboxes = [Outbox() for _ in range(0, cameras, CAMERAS_EACH)]
    turns, offered = itertools.cycle(enumerate(sources)), 0
    with writing(store, list(sources)) as writer:
        began, cpu = time.perf_counter(), time.process_time()
        while (passed := time.perf_counter() - began) < seconds or not all(
            one.is_empty for one in outboxes
        ):
            for number, name in itertools.islice(turns, int(min(passed, seconds) * rate) - offered):
                add_frame(
                    outboxes[number // CAMERAS_EACH], name, time.time(), [next(sources[name])]
                )
                offered += 1
            for number, outbox in enumerate(outboxes):
                send(outbox, f"host-{number}", writer)
            time.sleep(GATHER_SECONDS)
        cpu = time.process_time() - cpu
        figures = {"offered": offered, "stored": writer.last_id - cameras}  # less each one's `up`
        figures |= {"late_seconds": round(passed - seconds, 2), "cores": round(cpu / passed, 2)}
    print(json.dumps(figures))


@app.command()
def fill(store: str, events: int = 10_000_000, cameras: int = 100) -> None:
    """One camera's last 30 days go through the writer, and SQL copies them for the others."""
    outbox, count, start = Outbox(), events // cameras, time.time() - MONTH
    with writing(store, ["camera-0"]) as writer:
        for number, event in zip(range(count), visits(), strict=False):
            add_frame(outbox, "camera-0", when := start + MONTH * number / count, [event])
            if number % 1000 == 0:
                outbox.add(NewEvent("camera-0", when, "alert", {"name": "crowd"}))
                send(outbox, "host", writer)
        outbox.interrupt("camera-0", "filled", is_final=True)
        while not outbox.is_empty:
            send(outbox, "host", writer)
            time.sleep(GATHER_SECONDS)
    numbers = " UNION ALL ".join(f"SELECT {number} AS n" for number in range(cameras))
    # The cameras' events are interleaved, as they would be.
    statements = f"""
        CREATE TEMPORARY TABLE copies AS {numbers};
        CREATE TEMPORARY TABLE one AS SELECT * FROM events ORDER BY id;
        DELETE FROM events;
        INSERT INTO events SELECT id * {cameras} + n, time, 'camera-' || n, kind, details
            FROM one CROSS JOIN copies;
        INSERT INTO totals SELECT 'camera-' || n, seconds, start, counts
            FROM copies CROSS JOIN totals WHERE n > 0;
        INSERT INTO cameras SELECT 'camera-' || n, summary
            FROM copies CROSS JOIN cameras WHERE n > 0;
        UPDATE event_hours SET first_id = first_id * {cameras},
            last_id = (last_id + 1) * {cameras} - 1;
        UPDATE last_event SET id = (id + 1) * {cameras} - 1
    """
    database = Store(store_url(store, 0)).database
    with closing(database), database.writing() as connection:
        for statement in statements.split(";"):
            connection.execute(text(statement))


@app.command()
def read(store: str, runs: int = 9) -> None:
    """The median, and the slowest, in milliseconds. Each run asks for another camera."""
    opened, now, zone = Store(store_url(store, 0)), time.time(), ZoneInfo("Europe/Paris")

    def counts(name: str, seconds: int, length: int) -> CountsQuery:
        return CountsQuery(name, now - seconds, now, length, zone)

    def events(**query: object) -> object:
        return opened.events(EventQuery(**query))

    questions: dict[str, Callable[[str], object]] = {
        "a month by hour": lambda name: counts_json(opened, counts(name, MONTH, 3600)),
        "the same as CSV": lambda name: counts_csv(opened, counts(name, MONTH, 3600), False),
        "a day by minute": lambda name: counts_json(opened, counts(name, DAY, 60)),
        "a camera's 1,000 events since yesterday": lambda name: events(
            camera=name, start=now - DAY
        ),
        "its outages": lambda name: events(camera=name, kinds=("up", "down"), start=now - MONTH),
        "the 50 newest alerts": lambda _: events(kinds=("alert",), is_newest_first=True, limit=50),
    }
    with closing(opened.database):
        print(json.dumps({"last id": opened.last_id()}))
        for question, ask in questions.items():
            walls, cpus = [], []
            for number in range(runs):
                wall, cpu = time.perf_counter(), time.process_time()
                ask(f"camera-{number}")
                walls.append(1e3 * (time.perf_counter() - wall))
                cpus.append(1e3 * (time.process_time() - cpu))
            figures = {"ms": statistics.median(walls), "slowest": max(walls)}
            figures["cpu_ms"] = statistics.median(cpus)
            print(json.dumps({question: {key: round(ms, 1) for key, ms in figures.items()}}))


if __name__ == "__main__":
    app()
