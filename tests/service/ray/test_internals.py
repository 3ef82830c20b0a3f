"""A Ray that has changed stops the start, with the cause and the fix."""

import pickle
import re
import subprocess
import sys
from pathlib import Path

import psutil
import pytest
import ray
from ray._private import services
from ray.serve._private import haproxy

from tests.deploy.support import ROOT
from yoloserve.service.ray import internals, local, proxy
from yoloserve.service.ray.deployment import application
from yoloserve.service.ray.internals import RayChanged

ANCHORS = re.findall(r"^@ ([^$\n]*)", proxy.RULES.read_text(), re.M)
FIX = "pip install 'ray[serve]==2.61.*'"


@pytest.fixture
def our_proxy(monkeypatch):
    monkeypatch.setenv(proxy.VARIABLE, f"/opt/venv/bin/{proxy.PROGRAM}")


@pytest.mark.parametrize("line", [*ANCHORS, "    maxconn", "    tune.bufsize"])
def test_each_missing_line_is_named(tmp_path, line):
    config = internals.proxy_config(tmp_path, proxy.APPLICATION, [1])
    with pytest.raises(RayChanged, match=f"no line `{re.escape(line.strip())}"):
        proxy.with_rules(re.sub(f"^{re.escape(line)}", "# gone", config, flags=re.M))


def test_the_proxy_does_not_start_without_its_rules(tmp_path):
    config = internals.proxy_config(tmp_path, None, [])
    (tmp_path / "config").write_text(config.replace("backend default_backend", "backend other"))
    command = [Path(sys.executable).with_name(proxy.PROGRAM), "-c", "-f", tmp_path / "config"]
    done = subprocess.run(command, capture_output=True, text=True, timeout=60)
    (message,) = done.stderr.splitlines()
    assert done.returncode == 1
    assert "`backend default_backend`" in message and FIX in message


@pytest.mark.parametrize(
    ("old", "new", "missing"),
    [
        ("{{ backend.name", "app-{{ backend.name", "backend http-yoloserve"),
        ("server {{ server.name }}", "server-template {{ server.name }}", "server NAME"),
        ("use_backend", "use-backend", "use_backend http-yoloserve"),
    ],
)
def test_an_application_is_not_built_for_a_proxy_that_would_lose_rules(
    our_proxy, monkeypatch, old, new, missing
):
    application({})
    changed = haproxy.HAPROXY_CONFIG_TEMPLATE.replace(old, new)
    monkeypatch.setattr(haproxy, "HAPROXY_CONFIG_TEMPLATE", changed)
    with pytest.raises(RayChanged, match=missing):
        application({})
    monkeypatch.delenv(proxy.VARIABLE)  # a cluster with a plain HAProxy has no rules to lose
    application({})


def test_a_private_name_that_has_gone_is_named(our_proxy, monkeypatch):
    monkeypatch.delattr(services, "ConsolePopen")
    monkeypatch.delattr(haproxy, "HAProxyApi")
    with pytest.raises(RayChanged, match="ConsolePopen"):
        internals.shield_daemons()
    with pytest.raises(RayChanged, match="HAProxyApi") as caught:
        proxy.require_places_for_rules()
    assert str(pickle.loads(pickle.dumps(caught.value))) == str(caught.value)


def test_a_daemon_that_the_patch_missed_is_noticed(tmp_path):
    (tmp_path / "raylet").symlink_to("/bin/sleep")
    with psutil.Popen([tmp_path / "raylet", "60"]) as daemon:
        try:
            with pytest.raises(RayChanged, match="ConsolePopen"):
                internals.require_shielded_daemons()
        finally:
            daemon.kill()


def test_a_cluster_without_the_heads_resource_is_refused(monkeypatch):
    monkeypatch.setattr(ray, "cluster_resources", lambda: {"CPU": 1})
    with pytest.raises(RayChanged, match="__internal_head__"):
        internals.head_node_resources()


def test_the_fix_names_the_ray_that_the_project_asks_for():
    assert f'"ray[serve]=={internals.TESTED_RAY};' in (ROOT / "pyproject.toml").read_text()


def test_serve_still_reads_each_variable_that_we_set():
    source = "".join(file.read_text() for file in Path(haproxy.__file__).parent.rglob("*.py"))
    ours = [name for name in local.FAST | local.LOCAL | local.FRUGAL if "RAY_SERVE_" in name]
    assert [name for name in ours if f'"{name}"' not in source] == []


def test_no_other_file_uses_rays_internals():
    private = re.compile(r"\bray[\w.]*\._[a-z]|__internal|\b_(temp_dir|system_config|blocking)\b")
    files = [file for file in (ROOT / "service").rglob("*.py") if private.search(file.read_text())]
    assert files == [ROOT / "service/ray/internals.py"]


def test_the_proxys_program_imports_nothing_heavy():
    """It runs at each change of replicas."""
    code = f"import sys, {proxy.__name__}; print(*sys.modules)"
    modules = subprocess.check_output([sys.executable, "-c", code], text=True).split()
    assert proxy.__name__ in modules
    assert not {"ray", "numpy", "onnx", "cv2"}.intersection(modules)
