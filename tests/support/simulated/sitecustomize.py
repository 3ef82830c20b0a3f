"""With this folder on PYTHONPATH, a server's processes find the simulated GPU."""

import importlib.util
import sys

TRIGGER = "yoloserve.service.ray.members"  # each process that may use a GPU imports it


class AfterImport:
    def find_spec(self, name, path, target=None):
        if name != TRIGGER:
            return None
        sys.meta_path.remove(self)
        import pytest

        from tests.support.simulated_gpu import simulate_gpu

        simulate_gpu(pytest.MonkeyPatch())
        return importlib.util.find_spec(name)


sys.meta_path.insert(0, AfterImport())
