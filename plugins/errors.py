class Error(Exception):
    """A fault whose message names its cause and its fix, so that it needs no traceback."""


class PluginError(Error):
    """A plugin was given fields or tensors that it cannot work with."""


class CudaError(Error):
    """The CUDA driver or compiler reported a failure."""


class OutOfGpuMemory(CudaError):
    """Unlike other failures of CUDA, this one leaves the GPU fit for further work."""
