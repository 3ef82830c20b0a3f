import re
from pathlib import Path

from tests.support.server import wait_until
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.service.server.hub import controller
from yoloserve.service.server.metrics import Metrics, exposition


def test_fallbacks_are_summed_over_replicas(site, blobs, monkeypatch):
    first, second = replicas = [site.replica(blobs) for _ in range(2)]
    for replica in (first, first, second):
        replica.models.pipeline(None).fallbacks.report("jpeg_on_cpu", "a reason")
    second.models.pipeline(None).fallbacks.report("smaller_batch", "a reason")
    counts = {"jpeg_on_cpu": 3, "smaller_batch": 1}
    wait_until(lambda: len(site.run(first.describe_models())[0]["fallbacks"]) == 2)
    monkeypatch.setattr(controller, "ROUND_SECONDS", 5)  # which a scrape waits for its members
    for replica in replicas:
        (model,) = site.run(replica.describe_models())
        assert {one["kind"]: one["count"] for one in model["fallbacks"]} == counts
    lines = site.ask("scrape", False).decode().splitlines()
    assert "# TYPE yoloserve_fallbacks_total counter" in lines
    for kind, count in (counts | {"nms_on_cpu": 0}).items():
        assert f'yoloserve_fallbacks_total{{kind="{kind}",model="blobs"}} {count}.0' in lines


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
