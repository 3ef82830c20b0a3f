from yoloserve.plugins.errors import Error


class ModelError(Error):
    """A model's files are missing, damaged or do not belong together."""


class DownloadError(ModelError):
    """A known model could not be fetched."""


class UnsupportedModel(ModelError):
    """One backend cannot run this model, though another may."""


class CalibrationError(ModelError):
    """A model could not be quantised with these pictures, or would lose too much by it."""


class EngineError(Error):
    """An engine could not be built, stored or run."""


class BackendFailed(EngineError):
    """A GPU backend's engine did not build, or gave wrong answers. The other's may do better."""


# Why a build failed. The kind decides what is tried next, and for how long the result is cached.


class Refusal(EngineError):
    """The builder cannot do what was asked. It would say the same the next time."""


class Disagreement(EngineError):
    """An engine ran, and gave other answers than the CPU."""


class Crash(EngineError):
    """The builder ended for no known reason, so it may well succeed the next time."""


class Shortage(EngineError):
    """The machine lacked memory or disk space, or the builder was killed. No fault of the graph."""


class TimedOut(EngineError):
    """The builder took too long, which says more about the machine's load than about the graph."""
