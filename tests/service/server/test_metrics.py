import re
from pathlib import Path

from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.service.server.metrics import Metrics, exposition, merged
from yoloserve.service.server.models import Models
from yoloserve.service.settings import Settings


def test_fallbacks_are_summed_over_replicas(blobs):
    first, second, others = Metrics(), Metrics(), Fallbacks("blobs")
    pipeline = Models(Settings.given(model=[str(blobs)], backend="cpu"), first).pipeline(None)
    pipeline.close()
    second.watch_fallbacks("blobs", others)
    for fallbacks in (pipeline.fallbacks, pipeline.fallbacks, others):
        fallbacks.report("jpeg_on_cpu", "a reason")
    others.report("smaller_batch", "a reason")
    lines = exposition(merged([first.snapshot(), second.snapshot()])).decode().splitlines()
    assert "# TYPE yoloserve_fallbacks_total counter" in lines
    for kind, count in {"jpeg_on_cpu": 3.0, "smaller_batch": 1.0, "nms_on_cpu": 0.0}.items():
        assert f'yoloserve_fallbacks_total{{kind="{kind}",model="blobs"}} {count}' in lines


def test_every_kind_in_the_manual_starts_at_zero():
    manual = (Path(__file__).parents[3] / "docs/engines.md").read_text()
    kinds = re.findall(r"`(\w+)`(?=[^|]*\| (?:Start|An? ))", manual.split("## Fallbacks")[1])
    metrics = Metrics()
    metrics.watch_fallbacks("m", Fallbacks("m"))
    text = exposition(metrics.snapshot()).decode()
    at_zero = re.findall(r'yoloserve_fallbacks_total\{kind="(\w+)",model="m"\} 0.0', text)
    assert "video_on_cpu" in kinds and set(kinds) <= set(at_zero)


def test_a_server_with_no_fallback_has_their_series(server):
    lines = server.client.get("/metrics").text.splitlines()
    assert 'yoloserve_fallbacks_total{kind="nms_on_cpu",model="odd"} 0.0' in lines
