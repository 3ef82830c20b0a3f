"""The leases, with replicas that are only their reports, and a clock that the test winds."""

from collections import Counter
from dataclasses import dataclass, field

from hypothesis import given
from hypothesis import strategies as st

from yoloserve.service.server.cameras.leases import LEASE_SECONDS, Leases


@dataclass
class Reader:
    node: str
    offers: frozenset
    running: dict = field(default_factory=dict)
    stopped: dict = field(default_factory=dict)


class Cluster:
    """Each second, every running camera has a frame, and every replica reports."""

    def __init__(self, cameras):
        self.cameras = frozenset(f"camera{number}" for number in range(cameras))
        self.leases, self.replicas, self.now = Leases(), {}, 0
        self.frames, self.starts = Counter(), 0

    def join(self, name, node="node", devices=()):
        self.replicas[name] = Reader(node, self.cameras | set(devices))

    def leave(self, name):
        replica = self.replicas.pop(name)
        self.leases.leave(name, replica.stopped | replica.running)

    def run(self, seconds=LEASE_SECONDS + 5):
        for _ in range(int(seconds)):
            self.now += 1
            for name, replica in self.replicas.items():
                self._report(name, replica)
        return {name: len(replica.running) for name, replica in self.replicas.items()}

    def _report(self, name, replica):
        for camera, status in replica.running.items():
            status.state, status.frames = "live", status.frames + 1
            self.frames[camera] += 1
        statuses = {c: status.copy() for c, status in (replica.stopped | replica.running).items()}
        leases = self.leases.renew(name, replica.node, replica.offers, statuses, self.now)
        replica.stopped = {
            c: replica.running.pop(c) for c in replica.running.keys() - leases.keys()
        }
        for camera in leases.keys() - replica.running.keys():
            assert not any(camera in other.running for other in self.replicas.values())
            replica.running[camera] = leases[camera].copy()
            self.starts += 1

    def statuses(self, *devices):
        return self.leases.statuses([*self.cameras, *devices], self.now)


@given(st.integers(1, 20), st.lists(st.sampled_from(["join", "leave", "crash", 1, 3]), max_size=25))
def test_each_camera_has_one_reader_and_loses_no_count_as_replicas_come_and_go(cameras, steps):
    cluster = Cluster(cameras)
    cluster.join("last")
    for number, step in enumerate(steps):
        others = [name for name in cluster.replicas if name != "last"]
        if step == "join":
            cluster.join(str(number), node=str(number % 3))
        elif step == "leave" and others:
            cluster.leave(others[0])
        elif step == "crash" and others:
            del cluster.replicas[others[-1]]
        elif isinstance(step, int):
            cluster.run(step)
    loads = cluster.run(15).values()
    assert (sum(loads), max(loads) - min(loads) <= 1) == (cameras, True)
    assert {name: status.frames for name, status in cluster.statuses().items()} == cluster.frames
    assert {status.state for status in cluster.statuses().values()} == {"live"}


def test_a_new_replica_takes_its_share_and_no_other_camera_moves():
    cluster = Cluster(63)
    for name in "abc":
        cluster.join(name)
    assert (cluster.run(), cluster.starts) == (dict.fromkeys("abc", 21), 63)
    cluster.join("d")
    assert (sorted(cluster.run().values()), cluster.starts) == ([15, 16, 16, 16], 63 + 15)


def test_few_cameras_are_spread_over_the_nodes():
    cluster = Cluster(2)
    cluster.join("a", node="one")
    cluster.join("b", node="one")
    cluster.run()
    cluster.join("c", node="two")
    assert cluster.run()["c"] == 1


def test_a_device_goes_to_the_machine_that_has_it():
    cluster = Cluster(1)
    cluster.join("a")
    cluster.run()
    assert "no replica's machine has" in cluster.statuses("usb")["usb"].error
    cluster.join("b", devices=["usb"])
    cluster.run()
    assert list(cluster.replicas["b"].running) == ["usb"]


def test_a_restarted_switchboard_learns_the_counts_and_moves_nothing():
    cluster = Cluster(5)
    cluster.join("a")
    cluster.join("b")
    loads = cluster.run()
    cluster.leases = Leases()
    assert (cluster.run(), cluster.starts) == (loads, 5)
    assert {name: status.frames for name, status in cluster.statuses().items()} == cluster.frames


def test_a_stall_of_the_switchboard_moves_nothing():
    cluster = Cluster(4)
    cluster.join("a")
    cluster.join("b")
    cluster.run()
    cluster.now += 60
    assert {status.state for status in cluster.statuses().values()} == {"connecting"}
    assert (cluster.run(), cluster.starts) == ({"a": 2, "b": 2}, 4)


def test_a_replica_that_thaws_does_not_bring_old_counts_back():
    cluster = Cluster(1)
    cluster.join("a")
    cluster.run()
    frozen = cluster.replicas.pop("a")
    cluster.join("b")
    cluster.run(30)
    cluster.leave("b")
    before = cluster.statuses()["camera0"].frames
    cluster.replicas["a"] = frozen
    assert cluster.run() == {"a": 1}
    assert cluster.statuses()["camera0"].frames > before > 25
