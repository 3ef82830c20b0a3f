"""The chart's values, and compose.yaml's services and variables."""

import json
import re

import httpx
import pytest
import yaml

from tests.deploy.cluster import deployed
from tests.deploy.support import CHART, CPU, ROOT, render, serve_config
from tests.promises.support import PICTURE, assert_holds
from tests.support.server import answers, wait_until

QUANTITY = (int, float, str)
REQUESTS = {"cpu": QUANTITY, "memory": QUANTITY}
POD = {
    "resources": {"requests": REQUESTS, "limits": {"memory": QUANTITY}},
    "nodeSelector": dict,
    "affinity": dict,
    "tolerations": list,
}
REPLICAS = {"min_replicas": int, "max_replicas": int, "target_ongoing_requests": int}
VALUES = {
    "values.yaml": {
        "image": str,
        "imagePullPolicy": str,
        "imagePullSecrets": list,
        "models": [str],
        "settings": dict,
        "env": dict,
        "apiKey": {"secretName": str, "secretKey": "api-key"},
        "cameraAddresses": {"secretName": str, "secretKey": "cameras"},
        "autoscaling": {**REPLICAS, "upscale_delay_s": int, "downscale_delay_s": int},
        "worker": {
            **POD,
            "gpu": True,
            "backend": str,
            "replicasPerPod": int,
            "idleSeconds": int,
            "runtimeClassName": str,
        },
        "head": POD,
        "volumes": {"models": dict, "cache": dict},
        "service": {"type": "ClusterIP", "annotations": dict},
        "ingress": {
            "enabled": False,
            "className": str,
            "host": str,
            "tlsSecretName": str,
            "annotations": dict,
        },
        "podMonitor": {"enabled": False, "interval": str, "labels": dict},
    },
    "values-cpu.yaml": {
        "image": str,
        "models": [str],
        "autoscaling": REPLICAS,
        "worker": {
            "gpu": False,
            "replicasPerPod": int,
            "resources": {"requests": REQUESTS, "limits": REQUESTS},
            "tolerations": list,
        },
    },
}

# Every released key is set. Each text that starts with `own-` must reach the rendered objects.
OWN_VALUES = """
image: own-image
imagePullPolicy: Always
imagePullSecrets: [{name: own-registry}]
models: [own-model.cfg, yolov4]
settings:
  precision: fp32
  json_logs: true
  watch: true
  cors_origin: ["https://own-page.example"]
  cameras:
    own-door: {classes: [person], lines: {entrance: [960, 0, 960, 1080]}}
cameraAddresses: {secretName: own-cameras, secretKey: own-addresses}
env: {YOLOSERVE_MIRROR: own-mirror}
apiKey: {secretName: own-secret, secretKey: own-key}
autoscaling:
  min_replicas: 3
  max_replicas: 9
  target_ongoing_requests: 7
  upscale_delay_s: 11
  downscale_delay_s: 111
worker:
  gpu: true
  backend: fused
  replicasPerPod: 3
  idleSeconds: 77
  resources: {requests: {cpu: 5, memory: 9Gi}, limits: {cpu: 7, memory: 10Gi}}
  nodeSelector: {pool: own-worker-pool}
  affinity:
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: own-worker-zone}]
  tolerations: [{key: own-worker-taint, operator: Exists}]
  runtimeClassName: own-runtime
head:
  resources: {requests: {cpu: 1, memory: 2Gi}, limits: {memory: 3Gi}}
  nodeSelector: {pool: own-head-pool}
  affinity:
    podAffinity:
      requiredDuringSchedulingIgnoredDuringExecution: [{topologyKey: own-head-zone}]
  tolerations: [{key: own-head-taint, operator: Exists}]
volumes:
  models: {persistentVolumeClaim: {claimName: own-weights}}
  cache: {persistentVolumeClaim: {claimName: own-cache}}
service: {type: NodePort, annotations: {note: own-service-note}}
ingress:
  enabled: true
  className: own-class
  host: own-host.example
  tlsSecretName: own-tls
  annotations: {note: own-ingress-note}
podMonitor: {enabled: true, interval: 33s, labels: {release: own-prometheus}}
"""


@pytest.mark.parametrize("file", VALUES)
def test_the_charts_values_keep_their_keys_and_types(file):
    assert_holds(yaml.safe_load((CHART / file).read_text()), VALUES[file], file)


@pytest.mark.parametrize("files", [[], [CPU]], ids=["alone", "over the CPU's"])
def test_a_released_values_file_still_takes_effect(files):
    values = yaml.safe_load(OWN_VALUES)
    objects = render(values, *files)
    texts = set(re.findall(r"own-[\w.-]+", OWN_VALUES))
    assert set(re.findall(r"own-[\w.-]+", json.dumps(objects))) >= texts

    deployment = {"name": "Detector", "autoscaling_config": values["autoscaling"]}
    application = {
        "import_path": "yoloserve.service.ray.deployment:application",
        "args": {"backend": "fused"},
        "deployments": [deployment],
    }
    assert_holds(serve_config(objects), {"applications": [application]})
    assert serve_config(objects)["applications"][0]["args"].items() >= values["settings"].items()

    def group(name):
        container = {"imagePullPolicy": "Always", "resources": values[name]["resources"]}
        return {"template": {"spec": {"containers": [container]}}}

    spec = {
        "serveService": {"metadata": {"name": "yoloserve-serve-svc"}, "spec": {"type": "NodePort"}},
        "rayClusterConfig": {
            "autoscalerOptions": {"idleTimeoutSeconds": 77},
            "headGroupSpec": group("head"),
            "workerGroupSpecs": [{"minReplicas": 1, "maxReplicas": 3, **group("worker")}],
        },
    }
    assert_holds(objects["RayService"]["spec"], spec)
    assert_holds(objects["PodMonitor"]["spec"], {"podMetricsEndpoints": [{"interval": "33s"}]})


@pytest.mark.slow
def test_the_import_path_deploys_with_the_options_of_serve_as_its_args(blobs, tmp_path):
    (names := tmp_path / "own.names").write_text("a\nb\nc\n")
    args = {
        "model": [str(blobs)],
        "names": str(names),
        "size": "96x64",
        "backend": "cpu",
        "precision": "fp32",
        "plugins": "none",
        "preprocess": "opencv",
        "max_batch": 4,
        "api_key": "key",
        "json_logs": True,
        "watch": True,
        "max_request_mib": 2,
        "max_images": 1,
        "max_megapixels": 4,
        "max_queue": 128,
        "deepstack_max_detections": 20,
        "hang_seconds": 60,
    }
    application = {
        "name": "yoloserve",
        "import_path": "yoloserve.service.ray.deployment:application",
        "args": args,
        "deployments": [{"name": "Detector", "num_replicas": 1}],
    }
    objects = render({"env": {"YOLOSERVE_CACHE_DIR": str(tmp_path)}}, CPU)
    objects["RayService"]["spec"]["serveConfigV2"] = json.dumps({"applications": [application]})
    with (
        deployed(objects, slots=(1, 0)) as cluster,
        httpx.Client(timeout=60, trust_env=False) as client,
    ):
        urls = [node.url for node in cluster.nodes]
        url = wait_until(lambda: next((u for u in urls if answers(client, f"{u}/readyz")), 0), 300)
        wait_until(lambda: cluster.has(1))
        assert client.get(f"{url}/models").status_code == 401
        client.headers["Authorization"] = "Bearer key"
        (model,) = client.get(f"{url}/models").json()["models"]
        assert (model["labels"], model["width"], model["height"]) == (["a", "b", "c"], 96, 64)
        two = {"a": ("a.png", PICTURE), "b": ("b.png", PICTURE)}
        assert client.post(f"{url}/detect", files=two).status_code == 413


@pytest.fixture
def compose():
    return yaml.safe_load((ROOT / "compose.yaml").read_text())


@pytest.mark.parametrize(
    ("name", "backend", "model"),
    [("gpu", "${GPU_BACKEND:-auto}", "yolov4"), ("cpu", "cpu", "yolov4-tiny")],
)
def test_a_compose_service_keeps_its_variables(compose, name, backend, model):
    service = compose["services"][name]
    environment = {
        "YOLOSERVE_API_KEY": "${YOLOSERVE_API_KEY:-}",
        "YOLOSERVE_BACKEND": backend,
        "YOLOSERVE_CACHE_DIR": "/cache",
        "YOLOSERVE_HOST": "0.0.0.0",
        "YOLOSERVE_MODEL": f"${{YOLOSERVE_MODEL:-{model}}}",
        "YOLOSERVE_PORT": "8000",
    }
    assert_holds(service, {"environment": environment, "build": {"target": name}})
    assert "${YOLOSERVE_PUBLISH:-127.0.0.1:8000}:8000" in service["ports"]
    assert {"path": ".env", "required": False} in service["env_file"]
    assert set(service["volumes"]) >= {"./models:/models:ro", "cache:/cache"}


def test_compose_keeps_its_cache_and_its_choice_of_service(compose):
    assert compose["name"] == "yoloserve" and "cache" in compose["volumes"]
    gpu, cpu = compose["services"]["gpu"], compose["services"]["cpu"]
    assert "profiles" not in gpu and "cpu" in cpu["profiles"]
    assert gpu["build"]["args"]["GPU_EXTRA"] == "${GPU_EXTRA:-tensorrt}"
