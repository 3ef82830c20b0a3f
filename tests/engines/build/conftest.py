import logging

import pytest


@pytest.fixture(autouse=True)
def cache(tmp_path, monkeypatch, caplog):
    caplog.set_level(logging.INFO)
    monkeypatch.setenv("YOLOSERVE_CACHE_DIR", str(tmp_path / "cache"))
    return tmp_path / "cache"
