"""Real containers, on a machine that has no Docker engine and reaches no registry of images.

It needs root. Images are kept in STORE, apart from the machine's own, so that a later run finds
its layers. `podman --root STORE --runroot RUNTIME system reset` frees the space.
"""

import ctypes
import os
import resource
import shutil
import ssl
import subprocess
import tempfile
from contextlib import contextmanager
from pathlib import Path

from filelock import FileLock

from .support import ROOT, cannot_run, tool

STORE, RUNTIME = Path("/var/cache/yoloserve-podman"), Path("/run/yoloserve-podman")
BASE_IMAGE = "localhost/debian-python:bookworm"
CLONE_NEWNET = 0x40000000


class Podman:
    """Calling it runs a `podman` command to its end, and returns what that printed."""

    def __init__(self, config):
        self.env = os.environ | {"CONTAINERS_CONF": str(config)}
        self.command = [tool("podman"), f"--root={STORE}", f"--runroot={RUNTIME}"]

    def __call__(self, *arguments):
        result = self.attempt(*arguments)
        assert result.returncode == 0, f"podman {arguments[0]}:\n{result.stdout}{result.stderr}"
        return result.stdout.strip()

    def attempt(self, *arguments):
        command = [*self.command, *map(str, arguments)]
        return subprocess.run(command, env=self.env, capture_output=True, text=True, timeout=3600)

    def succeeds(self, *arguments):
        return self.attempt(*arguments).returncode == 0

    def logs(self, name):
        result = self.attempt("logs", name)
        return result.stdout + result.stderr

    def build(self, target, **arguments):
        """Builds a target of our Dockerfile as yoloserve:TARGET. It needs the package indexes."""
        if not self.succeeds("image", "exists", BASE_IMAGE):
            self._make_base_image()
        arguments["BASE_IMAGE"] = BASE_IMAGE
        options = [f"--build-arg={name}={value}" for name, value in arguments.items()]
        options += ["--format=docker", "--network=host"]  # an OCI image has no health check
        image = f"yoloserve:{target}"
        self("build", *options, "--pull-never", "--target", target, "--tag", image, ROOT)
        self("image", "prune", "--force", "--filter=until=24h")  # what earlier builds have left
        return image

    def _make_base_image(self):
        """Debian 12 with its Python 3.11, in place of python:3.11-slim-bookworm."""
        packages = "--include=python3,python3-venv,python-is-python3,ca-certificates"
        with tempfile.TemporaryDirectory() as folder:
            root = Path(folder, "root")
            command = [tool("debootstrap"), "--variant=minbase", packages, "bookworm", root]
            subprocess.run(command, check=True, stdout=subprocess.DEVNULL, timeout=1800)
            # Its pip trusts what this machine does, which may include a mirror's certificate.
            shutil.copy(ssl.get_default_verify_paths().cafile, root / "etc/host-certificates.crt")
            (root / "etc/pip.conf").write_text("[global]\ncert = /etc/host-certificates.crt\n")
            subprocess.run(["tar", "-C", root, "-cf", f"{root}.tar", "."], check=True)
            path = "ENV PATH=/usr/local/sbin:/usr/local/bin:/usr/sbin:/usr/bin:/sbin:/bin"
            self("import", "--change", path, f"{root}.tar", BASE_IMAGE)


@contextmanager
def private_podman(most_files=None):
    """One user at a time, as all share the store. `most_files` is a container's limit on them."""
    tool("podman")
    if os.geteuid() != 0:
        cannot_run("containers are tested as root")
    # Podman's own limits exceed some hosts', and then no container starts.
    files = most_files or resource.getrlimit(resource.RLIMIT_NOFILE)[1]
    limits = [f"nofile={files}:{files}", "nproc=8192:8192"]
    RUNTIME.mkdir(exist_ok=True)
    with FileLock(RUNTIME / "lock"):
        config = RUNTIME / "containers.conf"
        config.write_text(
            "[containers]\n"
            f"default_ulimits = {limits}\n"
            "[network]\n"
            f'network_backend = "netavark"\nnetwork_config_dir = "{RUNTIME}/networks"\n'
            "[engine]\n"
            'runtime = "runc"\ncgroup_manager = "cgroupfs"\nevents_logger = "none"\n'
            f'tmp_dir = "{RUNTIME}/tmp"\n'
        )
        yield Podman(config)


@contextmanager
def private_network(podman):
    """Moves this thread, and all that it starts, to a network namespace that leads nowhere.

    Afterwards it removes the containers, with their networks and volumes.
    """
    libc = ctypes.CDLL(None, use_errno=True)
    with open("/proc/thread-self/ns/net") as outside:
        if libc.unshare(CLONE_NEWNET):
            cannot_run(f"no network namespace can be made: {os.strerror(ctypes.get_errno())}")
        try:
            subprocess.run([tool("ip"), "link", "set", "lo", "up"], check=True)
            _remove_containers(podman)  # those of a run that was killed
            yield
        finally:
            try:
                _remove_containers(podman)
            finally:
                assert libc.setns(outside.fileno(), CLONE_NEWNET) == 0


def _remove_containers(podman):
    podman("rm", "--all", "--force", "--time=0")
    podman("network", "prune", "--force")
    podman("volume", "prune", "--force")
