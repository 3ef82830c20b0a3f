"""Cameras that are changed while they run, by requests and by their file."""

import json
import sqlite3
import threading
from contextlib import closing

import cv2
import numpy as np
import pytest

from tests.service.video.cameras.support import mjpeg_camera, write_wide_model
from tests.support.models import blob_picture
from tests.support.server import wait_until
from yoloserve.service.server.cameras import view
from yoloserve.service.server.hub import history, hub, roster
from yoloserve.service.store import database
from yoloserve.service.store.store import Store

from .admin import serving
from .test_hosts import LEFT, ONE_OUT, REGIONS, RIGHT, events_in, listening

pytestmark = pytest.mark.slow

DOOR = REGIONS["lines"]["door"]
NOBODY = "rtsp://me:hunter2@127.0.0.1:1/a"


@pytest.fixture(scope="module")
def model(tmp_path_factory):
    model = write_wide_model(tmp_path_factory.mktemp("models"), "a-wide")
    write_wide_model(model.parent, "french", ("rouge", "vert", "bleu"))
    return model.parent


@pytest.fixture
def source():
    with mjpeg_camera(LEFT) as running:
        yield running


def cross(admin, source):
    admin.wait_for("gate", counts={"door": {"in": 0, "out": 0}, "hall": {"inside": 1}})
    source.picture = RIGHT
    admin.wait_for("gate", counts=ONE_OUT)


def save(file, **cameras):
    file.write_text(json.dumps({"cameras": cameras}))
    return file


def lines_of(admin):
    return {name: list(camera["lines"]) for name, camera in admin.cameras().items()}


def brightest(admin):
    reply = admin.client.get("/cameras/gate/preview?boxes=false").raise_for_status()
    return cv2.imdecode(np.frombuffer(reply.content, np.uint8), cv2.IMREAD_COLOR).max()


def test_no_picture_lacks_a_stored_privacy_mask_whatever_becomes_of_the_store(
    tmp_path, model, source, monkeypatch
):
    monkeypatch.setattr(database, "WAIT_SECONDS", 0.2)
    listed = {**REGIONS, "alerts": {"any": {"zone": "hall", "more_than": 0}}}
    cameras, store = {"gate": {"url": source.url, **listed}}, tmp_path / "store.db"
    masks = {"all": [0, 0, 192, 0, 192, 128, 0, 128]}
    with serving(tmp_path, model, cameras=cameras) as admin:
        admin.put("gate", listed | {"size": "192x128", "privacy_masks": masks})
    lock = sqlite3.connect(store, isolation_level=None)
    (last,) = lock.execute("SELECT id FROM last_event").fetchone()
    lock.execute("BEGIN IMMEDIATE")
    with serving(tmp_path, model, cameras=cameras) as admin:
        with closing(lock):
            admin.wait_for("gate", counts={"door": {"in": 0, "out": 0}, "hall": {"inside": 1}})
            refusal = admin.client.get("/cameras/gate/preview")
            assert (refusal.status_code, "privacy masks" in refusal.text) == (503, True)
            assert "replace unseen" in admin.put("gate", listed, 503)["detail"]
        path = f"/events?kind=alert&after={last}"
        wait_until(lambda: admin.client.get(path).json().get("events"), 60)
        assert "picture" not in admin.client.get(path).json()["events"][0]
        wait_until(lambda: admin.site.hub.history.last_id > last + 5, 60)  # it has reconnected
        admin.wait_for("gate", state="live", privacy_masks=masks)
        assert brightest(admin) == 0
        store.unlink()
        wait_until(lambda: admin.site.ask("read", Store.camera_settings), 60)
        assert admin.cameras()["gate"]["privacy_masks"] == masks


def test_no_change_of_the_file_shows_what_a_drawn_mask_hides(tmp_path, model, source):
    def restart(**listed):
        return serving(tmp_path, model, cameras={"gate": {"url": source.url, **listed}})

    masks = {"all": [0, 0, 192, 0, 192, 128, 0, 128]}
    with restart() as admin:
        admin.wait_for("gate", state="live")
        admin.put("gate", {"privacy_masks": masks})
    with restart(size="1920x1280") as admin:
        admin.wait_for("gate", state="live")
        assert brightest(admin) == 0
    most = {f"listed{number}": [0, 0, 9, 0, 0, 9] for number in range(64)}
    with restart(privacy_masks=most) as admin:
        admin.wait_for("gate", state="live")
        assert admin.client.get("/cameras/gate/preview").status_code == 503
        admin.put("gate", {"privacy_masks": masks})
        assert brightest(admin) == 0


def test_a_change_that_the_store_has_not_taken_outlasts_a_stop(
    tmp_path, model, source, monkeypatch
):
    monkeypatch.setattr(database, "WAIT_SECONDS", 0.2)
    monkeypatch.setenv("XDG_DATA_HOME", str(tmp_path))
    with serving(tmp_path, model, cameras={"gate": source.url}) as admin:
        admin.wait_for("gate", state="live")
        monkeypatch.setattr(hub, "CHANGE_ROUNDS", 1)
        lock = sqlite3.connect(tmp_path / "store.db", isolation_level=None)
        lock.execute("BEGIN IMMEDIATE")
        admin.put("gate", REGIONS)
    lock.close()
    with serving(tmp_path, model, cameras={"gate": source.url}) as admin:
        admin.wait_for("gate", state="live", lines={"door": DOOR})
        wait_until(lambda: list(admin.site.ask("read", Store.camera_settings)) == ["gate"], 60)
        wait_until(lambda: not list(tmp_path.glob("yoloserve/waiting-*")))


def test_a_camera_is_added_changed_in_place_and_removed(tmp_path, model, source, monkeypatch):
    with serving(tmp_path, model) as admin:
        assert admin.put("gate", {"url": source.url, **REGIONS}, 201)["address"] == source.url
        cross(admin, source)
        viewers, settings = source.viewers.copy(), admin.cameras()["gate"]["settings"]
        assert settings == {**REGIONS, "size": "192x128"}
        with listening(admin.site, admin.replica) as frames:
            (before,) = frames[-1]["detections"]
            assert admin.put("gate", settings)["settings"] == settings

            # The line passes over the square, which has not crossed it. Then it does.
            settings["lines"] = {"door": [128, 0, 128, 128], "new": [10, 0, 10, 128]}
            moved = admin.put("gate", settings | {"confidence": 0.3, "fps": 20})
            assert moved["counts"] == ONE_OUT | {"new": {"in": 0, "out": 0}}
            seen = len(frames)
            wait_until(lambda: len(frames) > seen + 3)
            (after,) = frames[-1]["detections"]
            assert (after["track_id"], after["zones"]) == (1, before["zones"])
            source.picture = blob_picture((0, 4, 1))
            wait_until(lambda: frames[-1]["counts"]["door"] == {"in": 0, "out": 2})

            everything = {"privacy_masks": {"all": REGIONS["zones"]["hall"]}}
            assert admin.put("gate", everything)["counts"] == {}
            assert brightest(admin) == 0
            wait_until(lambda: events_in(frames) == [("cross", 1), ("exit", 1)])

            admin.put("gate", {"model": "french", "classes": ["rouge"], **REGIONS})
            wait_until(lambda: [one["label"] for one in frames[-1]["detections"]] == ["rouge"])
        assert source.viewers == viewers

        with mjpeg_camera(LEFT) as other, listening(admin.site, admin.replica) as frames:
            admin.put("gate", {"url": other.url, **REGIONS})
            wait_until(lambda: other.viewers and not source.viewers)
            admin.wait_for("gate", counts={"door": {"in": 0, "out": 2}, "hall": {"inside": 1}})
            monkeypatch.setattr(view, "DRAIN_SECONDS", 4)  # in which its exits must come
            assert admin.client.delete("/cameras/gate").status_code == 204
            assert admin.cameras() == {}
            assert admin.client.get("/cameras/gate/preview").status_code == 404
            wait_until(lambda: not (other.viewers or admin.replica.cameras.listeners.count))
            assert events_in(frames)[-1][0] == "exit"
        assert admin.client.delete("/cameras/gate").status_code == 404


def test_a_line_that_returns_has_its_total_again_also_after_a_restart(tmp_path, model, source):
    def remove_lines():
        frames = admin.put("gate", {"zones": REGIONS["zones"]})["frames"]
        wait_until(lambda: admin.cameras()["gate"]["frames"] > frames + 1)

    with serving(tmp_path, model) as admin:
        admin.put("gate", {"url": source.url, **REGIONS}, 201)
        cross(admin, source)
        remove_lines()
        assert admin.put("gate", REGIONS)["counts"] == ONE_OUT
        remove_lines()
    with serving(tmp_path, model) as admin:
        admin.wait_for("gate", counts={"hall": {"inside": 1}})
        camera = admin.put("gate", REGIONS)
        assert camera["counts"] == ONE_OUT
        assert camera["counts_by_class"]["door"] == {"red": ONE_OUT["door"]}


def test_the_last_change_of_each_camera_lasts(tmp_path, model, monkeypatch):
    def restart(password, **cameras):
        monkeypatch.setenv("SECRET", password)
        return serving(tmp_path, model, cameras=save(tmp_path / "cameras.yaml", **cameras))

    listed = {"url": "rtsp://me:${SECRET}@127.0.0.1:1/a", "lines": {"listed": DOOR}}
    with restart("hunter2", a=listed, b=listed, c=listed) as admin:
        body = {"lines": {"put": DOOR}, "privacy_masks": REGIONS["zones"]}
        assert "give the size" in admin.put("a", body, 422)["detail"]
        for name in "ab":
            admin.put(name, body | {"size": "192x128"})
        admin.put("d", "rtsp://127.0.0.1:1/d", 201)
        admin.client.delete("/cameras/c").raise_for_status()
    with closing(sqlite3.connect(tmp_path / "store.db")) as database:
        dump = "".join(database.iterdump())
    assert '"put"' in dump and "hunter2" not in dump

    with restart("another", a=listed, b=listed | {"fps": 5}, c=listed) as admin:
        assert lines_of(admin) == {"a": ["put"], "b": ["listed"], "d": []}
        assert admin.site.ask("cameras_of", 1)[0].address == "rtsp://me:another@127.0.0.1:1/a"
    with restart("another", a=listed, b=listed, c=listed | {"fps": 5}) as admin:
        assert lines_of(admin) == {"a": ["put"], "b": ["listed"], "c": ["listed"], "d": []}
        assert admin.cameras()["b"]["privacy_masks"] == REGIONS["zones"]


def test_watch_follows_the_file_and_refuses_a_bad_one_whole(tmp_path, model, source, caplog):
    def error():
        return admin.client.get("/cameras").json()["file_error"]

    gate = {"url": source.url, **REGIONS}
    file = save(tmp_path / "cameras.yaml", gate=gate, yard=NOBODY)
    with serving(tmp_path, model, cameras=file, watch=True) as admin:
        cross(admin, source)
        viewers = source.viewers.copy()
        admin.put("yard", {"lines": {"put": DOOR}})
        gate["lines"] = {"door": DOOR, "more": [10, 0, 10, 128]}
        save(file, gate=gate, yard={"url": NOBODY, "classes": "gren"})
        assert "camera yard: classes: 'gren'" in wait_until(error, 60)
        assert "did you mean green?" in caplog.text
        assert lines_of(admin) == {"gate": ["door"], "yard": ["put"]}

        with file.open("w") as stalled:
            print("cameras:", file=stalled, flush=True)
            wait_until(lambda: "half saved" in (error() or ""), 20)
        save(file, gate=gate, yard=NOBODY, shed=NOBODY)
        admin.wait_for("gate", counts=ONE_OUT | {"more": {"in": 0, "out": 0}})
        expected = {"gate": ["door", "more"], "yard": ["put"], "shed": []}
        assert (lines_of(admin), error()) == (expected, None)

        file.unlink()  # so the hub cannot learn the cameras from it
        admin.site.restart_hub()
        assert lines_of(admin) == expected
        assert "cannot read the cameras file" in wait_until(error, 60)
        assert (lines_of(admin), source.viewers) == (expected, viewers)
    assert "hunter2" not in caplog.text


def test_a_change_waits_for_a_store_that_is_locked(tmp_path, model, monkeypatch):
    with serving(tmp_path, model) as admin:
        admin.put("a", NOBODY, 201)
        monkeypatch.setattr(hub, "CHANGE_ROUNDS", 1)
        with closing(sqlite3.connect(tmp_path / "store.db", timeout=30)) as database:
            database.execute("BEGIN IMMEDIATE")
            reply = admin.client.put("/cameras/a", json={"lines": {"put": DOOR}})
            assert (reply.status_code, "yet to take" in reply.headers["x-warnings"]) == (200, True)
            assert lines_of(admin) == {"a": ["put"]}
            database.rollback()
            wait_until(lambda: '"put"' in "".join(database.iterdump()), 60)


def test_a_save_that_hangs_does_not_undo_a_later_change(tmp_path, model, monkeypatch):
    def save_late(store, changes):
        if not has_begun.is_set():
            has_begun.set()
            may_end.wait(60)
        save_now(store, changes)
        saved.append(changes["a"]["settings"])

    has_begun, may_end, saved = threading.Event(), threading.Event(), []
    save_now = Store.save_camera_settings
    monkeypatch.setattr(Store, "save_camera_settings", save_late)
    monkeypatch.setattr(hub, "CHANGE_ROUNDS", 1)
    with serving(tmp_path, model, cameras={"a": NOBODY}) as admin:
        wait_until(lambda: admin.site.hub.controller.cameras.are_all_known)
        monkeypatch.setattr(history, "READ_SECONDS", 0.2)
        admin.put("a", {"fps": 1})
        assert has_begun.wait(60)
        admin.put("a", {"fps": 2})
        may_end.set()
        wait_until(lambda: {"fps": 1} in saved and {"fps": 2} in saved, 60)
        assert saved[-1] == {"fps": 2}


def test_the_number_of_cameras_has_a_limit(tmp_path, model, monkeypatch):
    monkeypatch.setattr(roster, "MAX_CAMERAS", 1)
    with serving(tmp_path, model, cameras={"a": NOBODY}) as admin:
        assert "the limit is 1" in admin.put("b", NOBODY, 413)["detail"]
        admin.put("a", {"fps": 1})


def test_a_start_without_the_store_loses_no_total_of_a_drawn_line(
    tmp_path, model, source, monkeypatch
):
    cameras = {"gate": {"url": source.url}}
    with serving(tmp_path, model, cameras=cameras) as admin:
        admin.put("gate", REGIONS)
        cross(admin, source)
    with closing(sqlite3.connect(tmp_path / "store.db")) as database:
        database.execute("PRAGMA locking_mode = EXCLUSIVE")
        database.execute("BEGIN EXCLUSIVE")
        monkeypatch.setattr("yoloserve.service.store.database.WAIT_SECONDS", 0.2)
        with serving(tmp_path, model, cameras=cameras) as admin:
            admin.wait_for("gate", state="live", lines={})
            database.close()
            admin.wait_for("gate", counts=ONE_OUT)


def test_a_new_camera_waits_for_its_model_and_a_device_gets_its_own_host(
    tmp_path, model, source, caplog
):
    def devices():
        hosts = [host.orders.cameras.values() for host in admin.site.named("host")]
        return sorted([one.config.is_device for one in cameras] for cameras in hosts)

    with serving(tmp_path, model, cameras={"gate": source.url}) as admin:
        admin.wait_for("gate", state="live")
        admin.put("yard", {"url": source.url, "model": "french"}, 201)
        admin.wait_for("yard", state="live")
        assert "is down" not in caplog.text
        viewers = source.viewers.copy()
        admin.put("yard", "/dev/video999")
        wait_until(lambda: devices() == [[False], [True]] and source.viewers < viewers, 60)
        assert len(source.viewers) == 1
