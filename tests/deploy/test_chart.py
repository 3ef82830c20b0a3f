import pytest

from yoloserve.service.hosts import is_allowed
from yoloserve.service.ray.cluster import HOSTS_RESOURCE
from yoloserve.service.ray.local import FAST
from yoloserve.service.server.hub.cameras import CAMERAS_EACH
from yoloserve.service.settings import Settings
from yoloserve.service.video.cameras.config import configured_cameras
from yoloserve.service.video.regions import Line

from .support import (
    CPU,
    EVERYTHING,
    budgets,
    container,
    custom_resources,
    environment,
    groups,
    helm_template,
    render,
    serve_config,
)


@pytest.fixture(params=[({},), ({}, CPU), (EVERYTHING,)], ids=["default", "cpu", "everything"])
def objects(request):
    return render(*request.param)


def deployment(objects):
    return serve_config(objects)["applications"][0]["deployments"][0]


def test_the_default_is_yolov4_on_gpus_and_needs_only_kuberay():
    objects = render({})
    assert list(objects) == ["RayService"]
    args = serve_config(objects)["applications"][0]["args"]
    assert args == {"model": ["yolov4"], "backend": "auto"}


def test_serve_and_the_replica_accept_the_config(objects):
    from ray.serve.schema import ServeDeploySchema

    (application,) = ServeDeploySchema.model_validate(serve_config(objects)).applications
    assert Settings.given(**application.args).model


def test_pods_have_what_serve_needs(objects):
    for group in groups(objects):
        assert environment(group).items() >= FAST.items()
        assert group["template"]["spec"]["enableServiceLinks"] is False
        assert {"name": "serve", "containerPort": 8000} in container(group)["ports"]
        drain = int(environment(group)["RAY_GRACEFUL_SHUTDOWN_DRAIN_TIMEOUT_S"])
        assert 60 < drain < group["template"]["spec"]["terminationGracePeriodSeconds"]


def test_batches_can_fill_before_a_replica_is_added(objects):
    detector = deployment(objects)
    target = detector["autoscaling_config"]["target_ongoing_requests"]
    assert 8 <= target < detector["max_ongoing_requests"]


def node_types(objects):
    """As Ray's autoscaler reads them: the head's and the workers'."""
    from ray.autoscaler._private.kuberay.autoscaling_config import (
        _derive_autoscaling_config_from_ray_cr,
    )

    cluster = {
        "metadata": {"name": "yoloserve", "namespace": "default"},
        "spec": objects["RayService"]["spec"]["rayClusterConfig"],
    }
    return _derive_autoscaling_config_from_ray_cr(cluster)["available_node_types"].values()


@pytest.mark.parametrize(
    ("worker", "listed", "files", "expected"),
    [
        ({}, 0, [], (16, 1, 4)),
        ({"maxCameras": 256}, 9, [CPU], (8, 2, 32)),
        ({"camerasPerPod": 24}, 121, [], (24, 6, 6)),
    ],
)
def test_rays_autoscaler_finds_room_for_the_cameras(worker, listed, files, expected):
    cameras = {f"c{number}": "rtsp://127.0.0.1/" for number in range(listed)}
    objects = render({"worker": worker, "settings": {"cameras": cameras}}, *files)
    head, pods = node_types(objects)
    room = pods["resources"][HOSTS_RESOURCE] * CAMERAS_EACH
    assert (room, pods["min_workers"], pods["max_workers"]) == expected
    assert HOSTS_RESOURCE not in head["resources"]
    assert custom_resources(groups(objects)[1]) == {HOSTS_RESOURCE: room // CAMERAS_EACH}


def test_rays_autoscaler_finds_room_for_every_replica_on_the_workers(objects):
    head, worker = node_types(objects)
    needs, limits = (deployment(objects)[k] for k in ("ray_actor_options", "autoscaling_config"))
    room = worker["resources"]["CPU"] // needs["num_cpus"]
    assert room * needs.get("num_gpus", 0) <= worker["resources"].get("GPU", 0)
    assert head["resources"]["CPU"] == 0
    assert 0 <= room * worker["min_workers"] - limits["min_replicas"] < room
    assert room * worker["max_workers"] >= limits["max_replicas"]


@pytest.mark.parametrize(
    "change",
    [{"models": ["codes"]}, {"autoscaling": {"max_replicas": 20}}, {"worker": {"maxCameras": 999}}],
)
def test_a_change_to_the_application_rolls_out_a_new_cluster(change):
    assert groups(render(change))[0]["template"] != groups(render({}))[0]["template"]


@pytest.mark.parametrize("group", ["head", "worker"])
def test_new_tolerations_show_in_a_field_that_kuberay_compares(group):
    changed = render({group: {"tolerations": [{"key": "spot", "operator": "Exists"}]}})
    for before, after in zip(groups(render({})), groups(changed), strict=True):
        assert before["template"]["metadata"] != after["template"]["metadata"]


def test_only_the_serve_port_is_exposed():
    objects = render(EVERYTHING)
    spec = objects["RayService"]["spec"]
    (path,) = objects["Ingress"]["spec"]["rules"][0]["http"]["paths"]
    service = {"name": spec["serveService"]["metadata"]["name"], "port": {"number": 8000}}
    assert path["backend"]["service"] == service
    assert groups(objects)[0]["serviceType"] == "ClusterIP"
    assert spec["rayClusterConfig"]["authOptions"] == {"mode": "token"}


def test_the_admin_key_comes_from_a_secret():
    _, worker = groups(render({"adminKey": {"secretName": "keys"}}))
    source = {"secretKeyRef": {"name": "keys", "key": "admin-key"}}
    assert {"name": "YOLOSERVE_ADMIN_KEY", "valueFrom": source} in container(worker)["env"]


def test_workers_get_the_key_and_the_volumes():
    _, worker = groups(render(EVERYTHING))
    source = {"secretKeyRef": {"name": "key", "key": "api-key"}}
    assert {"name": "YOLOSERVE_API_KEY", "valueFrom": source} in container(worker)["env"]
    assert environment(worker)["YOLOSERVE_MAX_IMAGES"] == "1000000"
    volumes = {volume.pop("name"): volume for volume in worker["template"]["spec"]["volumes"]}
    assert volumes == EVERYTHING["volumes"]


def test_every_pod_gets_the_stores_address_from_the_secret():
    source = {"secretKeyRef": {"name": "database", "key": "store"}}
    for group in groups(render({"store": {"secretName": "database"}})):
        assert {"name": "YOLOSERVE_STORE", "valueFrom": source} in container(group)["env"]


def test_cameras_get_their_addresses_from_the_secret_and_the_rest_from_the_values(monkeypatch):
    objects = render(EVERYTHING)
    _, worker = groups(objects)
    source = {"secretKeyRef": {"name": "addresses", "key": "cameras"}}
    assert {"name": "YOLOSERVE_CAMERA", "valueFrom": source} in container(worker)["env"]
    assert "video" in environment(worker)["NVIDIA_DRIVER_CAPABILITIES"].split(",")
    # The Secret's file, as Notepad saves it.
    secret = "\ufeffdoor=rtsp://me:pw@127.0.0.1/a\r\n\r\n# The back\r\nyard=rtsp://127.0.0.1/b\r\n"
    monkeypatch.setenv("YOLOSERVE_CAMERA", secret)
    settings = Settings.given(**serve_config(objects)["applications"][0]["args"])
    door, yard = configured_cameras(settings).values()
    assert (door.address, yard.address) == ("rtsp://me:pw@127.0.0.1/a", "rtsp://127.0.0.1/b")
    assert door.regions.lines == (Line("entrance", (960, 0), (960, 1080)),)


def test_receivers_come_from_secrets():
    secret = {"secretName": "alerts"}
    _, worker = groups(render(dict.fromkeys(["webhooks", "webhookSecret", "mqtt"], secret)))
    keys = {"WEBHOOK": "webhooks", "WEBHOOK_SECRET": "webhook-secret", "MQTT": "mqtt"}
    for variable, key in keys.items():
        source = {"secretKeyRef": {"name": "alerts", "key": key}}
        assert {"name": f"YOLOSERVE_{variable}", "valueFrom": source} in container(worker)["env"]


@pytest.mark.parametrize(
    "origins", ["https://a.example", ["https://a.example", "http://b.example"]]
)
def test_the_replicas_and_the_proxies_get_the_same_origins(origins):
    objects = render({"settings": {"cors_origin": origins, "watch": True}})
    settings = Settings.given(**serve_config(objects)["applications"][0]["args"])
    assert settings.watch
    for group in groups(objects):
        assert environment(group)["YOLOSERVE_CORS_ORIGIN"].split(",") == settings.cors_origin


@pytest.mark.parametrize(
    ("values", "answered"),
    [
        ({}, ""),
        ({"ingress": {"host": "a.example"}}, ""),
        ({"ingress": {"enabled": True, "host": "a.example"}}, "a"),
        ({"settings": {"allowed_host": ["a.example", "b.example"]}}, "ab"),
        ({"settings": {"allowed_host": "b.example"}, "service": {"type": "NodePort"}}, "b"),
        ({"settings": {"allowed_host": "*"}}, "abc"),
        ({"service": {"type": "LoadBalancer"}}, "abc"),
        ({"ingress": {"enabled": True}}, "abc"),
        ({"ingress": {"enabled": True, "host": "*.example"}}, "abc"),
    ],
)
def test_with_no_key_it_answers_only_to_its_names_if_they_are_known(values, answered, monkeypatch):
    objects, variable = render(values), "YOLOSERVE_ALLOWED_HOST"
    monkeypatch.setenv(variable, environment(groups(objects)[1]).get(variable, ""))
    allowed = Settings.given(**serve_config(objects)["applications"][0]["args"]).allowed_host or "*"
    assert "".join(name for name in "abc" if is_allowed(f"{name}.example", allowed)) == answered
    for suffix in ("", ".default", ".default.svc", ".default.svc.cluster.local"):
        assert is_allowed(f"yoloserve-serve-svc{suffix}:8000", allowed)


def test_the_pod_monitor_scrapes_the_head_alone():
    objects = render(EVERYTHING)
    selector = objects["PodMonitor"]["spec"]["selector"]["matchLabels"]
    labels = groups(objects)[0]["template"]["metadata"]["labels"]
    assert selector == labels | {"ray.io/node-type": "head"}


@pytest.mark.parametrize(("entry", "sent"), [("", "api-key"), ("scraper", "scraper")])
def test_the_pod_monitor_sends_the_key(entry, sent):
    values = {"apiKey": {"secretName": "key"}, "podMonitor": {"enabled": True, "secretKey": entry}}
    (endpoint,) = render(values)["PodMonitor"]["spec"]["podMetricsEndpoints"]
    credentials = {"name": "key", "key": sent}
    assert endpoint["authorization"] == {"type": "Bearer", "credentials": credentials}


def test_the_pod_monitor_needs_no_key():
    monitor = render({"podMonitor": {"enabled": True}})["PodMonitor"]
    assert "authorization" not in monitor["spec"]["podMetricsEndpoints"][0]


@pytest.mark.parametrize("part", [None, "nvidia.com/mig-1g.10gb", "nvidia.com/gpu.shared"])
def test_a_worker_takes_a_whole_gpu_or_else_the_part_that_it_names(part):
    _, worker = groups(render({"worker": {"resources": {"limits": {part: 1} if part else {}}}}))
    limits = container(worker)["resources"]["limits"]
    assert limits == {"memory": "12Gi", part or "nvidia.com/gpu": 1}


def test_each_pod_has_its_own_annotations_as_strings():
    head, worker = (
        {k: v for k, v in group["template"]["metadata"]["annotations"].items() if "example" in k}
        for group in groups(render(EVERYTHING))
    )
    assert (head, worker) == ({"example.com/evict": "false"}, {"example.com/bytes": "1000000"})


@pytest.mark.parametrize(
    ("account", "made", "used"),
    [
        ({}, None, None),
        ({"name": "theirs"}, None, "theirs"),
        ({"create": True}, "yoloserve", "yoloserve"),
        ({"create": True, "name": "ours"}, "ours", "ours"),
    ],
)
def test_the_pods_use_the_service_account(account, made, used):
    objects = render({"serviceAccount": account})
    assert objects.get("ServiceAccount", {"metadata": {}})["metadata"].get("name") == made
    head, worker = (group["template"]["spec"] for group in groups(objects))
    assert head.get("serviceAccountName") == worker.get("serviceAccountName") == used
    # KubeRay lets the head's account change the cluster, so no worker may hold its token.
    assert worker["automountServiceAccountToken"] is False


def test_an_init_container_keeps_what_it_says_of_itself():
    own = {"name": "a", "args": ["x: y"], "securityContext": {"allowPrivilegeEscalation": True}}
    head, worker = groups(render({"worker": {"initContainers": [own, {"name": "b"}]}}))
    first, second = worker["template"]["spec"]["initContainers"]
    assert (first["args"], first["securityContext"]["allowPrivilegeEscalation"]) == (["x: y"], True)
    assert second == {"name": "b", "securityContext": container(worker)["securityContext"]}
    assert "initContainers" not in head["template"]["spec"]


@pytest.mark.parametrize(
    ("budget", "kept"),
    [({"minAvailable": 3}, {"head": 1, "worker": 3}), ({"keepHead": False}, {"worker": 1})],
)
def test_a_disruption_budget_keeps_the_head_and_some_workers(budget, kept):
    labels = groups(render({}))[0]["template"]["metadata"]["labels"]
    specs = [item["spec"] for item in budgets({"podDisruptionBudget": budget | {"enabled": True}})]
    assert specs == [
        {"minAvailable": count, "selector": {"matchLabels": labels | {"ray.io/node-type": kind}}}
        for kind, count in kept.items()
    ]


def test_values_that_helm_reuses_from_an_earlier_release_lack_the_newer_keys():
    # To Helm, null removes a key.
    newer = dict.fromkeys(("podAnnotations", "initContainers", "camerasPerPod", "maxCameras"))
    values = {"serviceAccount": None, "podDisruptionBudget": None, "head": newer, "worker": newer}
    assert render(values | {"store": None}) == render({})


@pytest.mark.parametrize(
    ("values", "message"),
    [
        ({"worker": {"resources": {"limits": {"nvidia.com/mig-1g.5gb": 2}}}}, "one GPU slice"),
        ({"podDisruptionBudget": {"enabled": True, "minAvailable": "50%"}}, "a whole number"),
        ({"podDisruptionBudget": {"enabled": True, "maxUnavailable": 1}}, "only minAvailable"),
        ({"models": []}, "at least one model"),
        ({"settings": {"store": "postgresql://me:pw@db/yolo"}}, "use store.secretName"),
        ({"settings": {"api_key": "open"}}, "use apiKey.secretName"),
        ({"settings": {"webhook_secret": "open"}}, "use webhookSecret.secretName"),
        ({"settings": {"mqtt": "mqtt://me:pw@127.0.0.1"}}, "use mqtt.secretName"),
        ({"settings": {"webhook": "http://[::1]"}, "webhooks": {"secretName": "s"}}, "would hide"),
        ({"settings": {"admin_key": "open"}}, "use adminKey.secretName"),
        ({"settings": {"camera": ["a=rtsp://me:pw@127.0.0.1"]}}, "use cameraAddresses.secretName"),
        ({"settings": {"cameras": {"a": "rtsp://me:pw@127.0.0.1"}}}, "use cameraAddresses"),
        ({"settings": {"camera": ["a=0"]}, "cameraAddresses": {"secretName": "s"}}, "would hide"),
        ({"settings": {"max_queue": 16}}, "must be under max_queue"),
        ({"worker": {"camerasPerPod": 12}}, "must be 8, 16"),
        ({"worker": {"camerasPerPod": 0}}, "must be 8, 16"),
        ({"worker": {"replicasPerPod": 0}}, "at least 1"),
        ({"ingress": {"enabled": True, "tlsSecretName": "tls"}}, "needs ingress.host"),
    ],
)
def test_a_mistake_in_the_values_is_named(values, message):
    result = helm_template(values)
    assert result.returncode != 0
    assert message in result.stderr


def test_a_gpu_worker_can_take_the_fused_backend():
    spec = render({"worker": {"backend": "fused"}})["RayService"]["spec"]
    assert "backend: fused" in spec["serveConfigV2"]
