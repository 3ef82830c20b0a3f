import re

from yoloserve.service.server.cameras.metrics import camera_families, store_families
from yoloserve.service.server.metrics import Metrics, error_family
from yoloserve.service.store.records import StoreState

from .dashboard import DASHBOARD, check_queries
from .support import ROOT


def families(text):
    names = re.findall(r"\byoloserve_\w+", text)
    return {re.sub(r"_(total|bucket|sum|count)$", "", name) for name in names}


def test_the_dashboard_and_the_manual_cover_exactly_the_real_series():
    general = {family.name for family in [*Metrics().snapshot(), error_family([], {})]}
    general |= {family.name for family in store_families(StoreState("ok", None, 0, 0))}
    of_cameras = {family.name for family in camera_families({})}
    assert families(DASHBOARD) == general | of_cameras
    assert families((ROOT / "docs/deployment.md").read_text()) == general
    assert families((ROOT / "docs/cameras.md").read_text()) == of_cameras


def test_prometheus_finds_a_number_for_every_query(server, tmp_path):
    """The cameras' queries are tried in tests/service/server/cameras, where there are some."""
    check_queries(server, tmp_path, of_cameras=False)
