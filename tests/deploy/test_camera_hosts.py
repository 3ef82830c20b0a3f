"""Where the camera hosts go on a real Ray cluster of two nodes."""

from collections import Counter
from contextlib import contextmanager, suppress

import httpx
import psutil
import pytest

from tests.service.video.cameras.support import mjpeg_camera
from tests.support.models import blob_picture
from tests.support.server import wait_until

from .cluster import deployed
from .support import CPU, container, custom_resources, groups, render, tool

pytestmark = pytest.mark.slow


@contextmanager
def chart_with(count, model, folder, **more):
    with mjpeg_camera(blob_picture(), fps=2) as source:
        cameras = {f"c{number}": source.url for number in range(count)} | more
        values = {"models": [str(model)], "settings": {"cameras": cameras}}
        yield render(values | {"env": {"YOLOSERVE_CACHE_DIR": str(folder)}}, CPU)


def cameras_of(cluster):
    with suppress(httpx.HTTPError):
        reply = httpx.get(f"{cluster.nodes[0].url}/cameras", timeout=60, trust_env=False)
        return reply.raise_for_status().json()["cameras"]
    return []


def states(cluster):
    return Counter(camera["state"] for camera in cameras_of(cluster))


def test_hosts_take_the_pods_room_and_one_with_none_asks_for_a_pod(blobs, tmp_path):
    tool("wget")
    with chart_with(17, blobs, tmp_path) as objects:
        room = custom_resources(groups(objects)[1])
        # The head stands in for a worker with a replica. The other node has only cameras.
        with deployed(objects, slots=(1, 0), resources=(room, room)) as cluster:
            wait_until(lambda: states(cluster)["live"] >= 11)  # the hosts have 6, 6 and 5
            assert len({host["node_id"] for host in cluster.actors("CameraHost")}) == 2
            assert states(cluster)["connecting"] >= 5
            assert cluster.pending_demand() == [{"camera_hosts": 1}]
            with_replica, without = cluster.nodes
            readiness = container(without.group)["readinessProbe"]
            assert without.is_alive()
            assert (with_replica.passes(readiness), without.passes(readiness)) == (True, False)


def test_with_no_such_resource_hosts_are_spread_also_by_a_restarted_hub(blobs, tmp_path):
    def loads():
        return sorted(Counter(host["node_id"] for host in cluster.actors("CameraHost")).values())

    with (
        chart_with(9, blobs, tmp_path, absent="/dev/video987") as objects,
        deployed(objects, slots=(1, 1)) as cluster,
    ):
        wait_until(lambda: states(cluster) == {"live": 9, "down": 1})
        assert "no node of the cluster has this device" in [c["error"] for c in cameras_of(cluster)]
        assert loads() == [1, 1]
        (hub,) = cluster.actors("Hub")
        psutil.Process(hub["pid"]).kill()
        wait_until(lambda: [one for one in cluster.actors("Hub") if one["pid"] != hub["pid"]])
        wait_until(lambda: states(cluster)["live"] == 9)
        for host in cluster.actors("CameraHost"):  # one is not on the node that Ray lists first
            psutil.Process(host["pid"]).kill()
            wait_until(
                lambda host=host: host not in cluster.actors("CameraHost") and sum(loads()) == 2
            )
            assert loads() == [1, 1]
            wait_until(lambda: states(cluster)["live"] == 9)
