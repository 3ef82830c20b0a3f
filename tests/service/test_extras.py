import shlex
import sys
from pathlib import Path

import pytest

from yoloserve.engines.backends.fused import requirements
from yoloserve.service.cli import doctor, pools
from yoloserve.service.errors import BadOption
from yoloserve.service.evaluation import plots
from yoloserve.service.settings import Settings


def command_in(message):
    return shlex.split(message[message.index("'/my env") :].partition(", for")[0])


@pytest.mark.parametrize(
    ("extra", "module", "use"),
    [
        ("eval", plots, plots.require_matplotlib),
        ("cluster", pools, lambda: pools.open_pool(Settings(), "auto", "", [Path("a.jpg")], 1)),
    ],
)
def test_a_missing_extra_gets_a_command_that_needs_no_clone(monkeypatch, extra, module, use):
    monkeypatch.setattr(sys, "executable", "/my env/python")
    monkeypatch.setattr(module, "find_spec", lambda name: None)
    with pytest.raises(BadOption) as refusal:
        use()
    expected = ["/my env/python", "-m", "pip", "install", f"yoloserve[{extra}]"]
    assert command_in(str(refusal.value)) == expected


def test_doctor_gives_that_command_too(monkeypatch, capsys):
    monkeypatch.setattr(requirements, "TRITON", "0.0")  # so that none that is installed will do
    monkeypatch.setattr(doctor, "CHECKS", {"fused": doctor.CHECKS["fused"]})
    doctor.doctor()
    assert f"{shlex.quote(sys.executable)} -m pip install 'yoloserve[fused]'" in (
        capsys.readouterr().out
    )
