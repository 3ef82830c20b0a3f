import json
import os
import shlex
import shutil
import subprocess
import tomllib
from contextlib import contextmanager, suppress
from pathlib import Path

import psutil
import pytest
import yaml
from packaging.specifiers import SpecifierSet

ROOT = Path(__file__).parents[2]
PYPROJECT = tomllib.loads((ROOT / "pyproject.toml").read_text())
CHART = ROOT / "deploy/helm/yoloserve"
CPU = CHART / "values-cpu.yaml"
EVERYTHING = {
    "models": ["/models/own.cfg", "yolov4"],
    "settings": {
        "json_logs": True,
        "max_queue": 128,
        "watch": True,
        "cors_origin": ["https://a.example", "http://b.example:3000"],
        "cameras": {"door": {"classes": "person", "lines": {"entrance": [960, 0, 960, 1080]}}},
    },
    "cameraAddresses": {"secretName": "addresses"},
    "env": {"YOLOSERVE_MIRROR": "http://mirror.example", "YOLOSERVE_MAX_IMAGES": 1000000},
    "apiKey": {"secretName": "key"},
    "imagePullSecrets": [{"name": "registry"}],
    "serviceAccount": {"create": True, "annotations": {"example.com/role": "reader"}},
    "head": {"podAnnotations": {"example.com/evict": False}},
    "worker": {
        "replicasPerPod": 6,
        "runtimeClassName": "nvidia",
        "nodeSelector": {"gpu": "a100"},
        "resources": {"limits": {"nvidia.com/mig-3g.40gb": 1}},
        "podAnnotations": {"example.com/bytes": 1000000},
        "initContainers": [
            {
                "name": "fetch",
                "image": "fetcher",
                "volumeMounts": [{"name": "models", "mountPath": "/models"}],
            }
        ],
    },
    "podDisruptionBudget": {"enabled": True, "minAvailable": 2},
    "volumes": {
        name: {"persistentVolumeClaim": {"claimName": name}} for name in ("models", "cache")
    },
    "service": {"type": "LoadBalancer", "annotations": {"example.com/internal": "true"}},
    "ingress": {"enabled": True, "className": "web", "host": "a.example", "tlsSecretName": "tls"},
    "podMonitor": {"enabled": True, "labels": {"release": "prometheus"}},
}


def cannot_run(reason):
    """Skips the test. CI has all that a test needs, so there a skip would hide a fault."""
    (pytest.fail if os.environ.get("CI") else pytest.skip)(reason)


def tool(name):
    if not (path := shutil.which(name)):
        cannot_run(f"{name} is not on PATH; see .ci/run for how to install it")
    return path


def newest_python():
    allowed = SpecifierSet(PYPROJECT["project"]["requires-python"])
    return list(allowed.filter(f"3.{minor}" for minor in range(100)))[-1]


def helm_template(values, *files):
    options = [part for file in (*files, "-") for part in ("--values", file)]
    command = [tool("helm"), "template", "yoloserve", CHART, *options]
    return subprocess.run(
        command, input=json.dumps(values), capture_output=True, text=True, timeout=60
    )


def render_all(values, *files):
    result = helm_template(values, *files)
    assert result.returncode == 0, result.stderr
    return list(yaml.safe_load_all(result.stdout))


def render(values, *files):
    """The chart's objects, by kind."""
    return {item["kind"]: item for item in render_all(values, *files)}


def budgets(values):
    return [item for item in render_all(values) if item["kind"] == "PodDisruptionBudget"]


def serve_config(objects):
    return yaml.safe_load(objects["RayService"]["spec"]["serveConfigV2"])


def groups(objects):
    cluster = objects["RayService"]["spec"]["rayClusterConfig"]
    return cluster["headGroupSpec"], *cluster["workerGroupSpecs"]


def container(group):
    return group["template"]["spec"]["containers"][0]


def custom_resources(group):
    """What `ray start` gets, once a shell has read KubeRay's command."""
    (text,) = shlex.split(group["rayStartParams"].get("resources", "{}"))
    return json.loads(text)


def environment(group):
    return {item["name"]: item.get("value") for item in container(group)["env"]}


@contextmanager
def running(*command, env=None):
    """A program, which is ended with its descendants. Its output shows if the test fails."""
    process = psutil.Popen(list(map(str, command)), env=env, cwd=ROOT)
    try:
        yield process
    finally:
        family = []
        with suppress(psutil.NoSuchProcess):
            family = [process, *process.children(recursive=True)]
        for member in family:
            with suppress(psutil.NoSuchProcess):
                member.kill()
        process.wait(30)
