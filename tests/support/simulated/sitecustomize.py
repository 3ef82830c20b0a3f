"""With this folder on PYTHONPATH, a server's and a pool's processes find the simulated GPU."""

import importlib.util
import sys

# Each process that may use a GPU imports one of them.
TRIGGERS = ("yoloserve.service.ray.members", "yoloserve.service.pool.helper")


class AfterImport:
    def find_spec(self, name, path, target=None):
        if name not in TRIGGERS:
            return None
        sys.meta_path.remove(self)
        import pytest

        from tests.support.simulated_gpu import simulate_gpu

        simulate_gpu(pytest.MonkeyPatch())
        return importlib.util.find_spec(name)


sys.meta_path.insert(0, AfterImport())
