"""What pyproject.toml and the chart declare. test_install.py installs it."""

import subprocess
import sys
from importlib.metadata import metadata, packages_distributions

import yaml
from packaging.requirements import Requirement
from packaging.specifiers import SpecifierSet
from packaging.utils import canonicalize_name

from tests.support.models import blob_picture, encode

from .support import CHART, PYPROJECT, newest_python

PROJECT = PYPROJECT["project"]


def test_every_dependency_has_an_upper_bound():
    extras = [text for extra in PROJECT["optional-dependencies"].values() for text in extra]
    texts = [*PYPROJECT["build-system"]["requires"], *PROJECT["dependencies"], *extras]
    unbounded = [need.name for need in map(Requirement, texts) if "1000000000" in need.specifier]
    assert unbounded == ["yoloserve"]  # an extra that includes another


def test_the_newest_python_that_we_allow_is_the_newest_that_ray_does():
    prefix = "Programming Language :: Python :: 3."
    classifiers = metadata("ray").get_all("Classifier")
    minor = max(int(text.removeprefix(prefix)) for text in classifiers if text.startswith(prefix))
    assert newest_python() == f"3.{minor}"
    assert f"3.{minor}.99" in SpecifierSet(PROJECT["requires-python"])


def test_the_chart_has_the_packages_version():
    chart = yaml.safe_load((CHART / "Chart.yaml").read_text())
    assert chart["version"] == chart["appVersion"] == PROJECT["version"]


def test_detect_needs_no_package_that_only_linux_gets(blobs, tmp_path):
    left_out = {
        canonicalize_name(need.name)
        for need in map(Requirement, PROJECT["dependencies"])
        if need.marker and not need.marker.evaluate({"sys_platform": "darwin"})
    }
    modules = [
        module
        for module, packages in packages_distributions().items()
        if left_out & set(map(canonicalize_name, packages))
    ]
    assert "ray" in modules
    (tmp_path / "photo.jpg").write_bytes(encode(blob_picture((1, 2, 1))))
    # Python refuses to import a name that is None in sys.modules. `app` imports every command.
    program = (
        f"import sys; sys.modules.update(dict.fromkeys({modules}));"
        "from yoloserve.service.cli import app, main; main()"
    )
    command = [sys.executable, "-c", program, "detect", "--model", blobs, tmp_path / "photo.jpg"]
    assert "green" in subprocess.check_output(command, text=True, timeout=120)
