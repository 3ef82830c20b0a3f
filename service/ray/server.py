"""`yoloserve serve`: starts or joins Ray, deploys the replicas, and stops them on a signal."""

import importlib
import logging
import math
import os
import re
import signal
import socket
import time
from collections.abc import Callable, Sequence
from contextlib import suppress
from typing import Any

from yoloserve.engines.backends.choice import choose_backend, visible_ids
from yoloserve.engines.cores import available_cores
from yoloserve.engines.errors import EngineError
from yoloserve.engines.loaders.sources import from_any_folder, load_models
from yoloserve.engines.model import Model
from yoloserve.plugins.errors import Error

from .. import origins
from ..errors import BadOption
from ..pipeline.int8 import check_precision
from ..pipeline.local import check_preprocess
from ..server.delivery.addresses import with_receivers_read
from ..server.rollout.last_good import LastGood
from ..server.sizing import replicas_per_gpu
from ..settings import Settings
from ..store.start import check_store, with_store_named
from ..video.cameras.config import check_against_models, configured_cameras, with_cameras_read
from . import internals
from .local import FAST, private_environment
from .proxy import APPLICATION, require_places_for_rules

log = logging.getLogger(__name__)

OnReady = Callable[[list[str], str], None]  # is told the models' names, and what they run on


class Terminated(KeyboardInterrupt):
    """SIGTERM or SIGHUP, which unlike Ctrl-C wait for the requests under way.

    Ray's blocking calls break off only for a KeyboardInterrupt or a SystemExit.
    """


def run_server(settings: Settings, notice: str | None, on_ready: OnReady) -> None:
    def terminate(*_: object) -> None:
        _ignore(signal.SIGTERM, signal.SIGHUP)
        raise Terminated

    signal.signal(signal.SIGTERM, terminate)
    if signal.getsignal(signal.SIGHUP) != signal.SIG_IGN:  # as it is under nohup
        signal.signal(signal.SIGHUP, terminate)
    signal.signal(signal.SIGINT, signal.default_int_handler)  # a shell's `&` would ignore it
    settings = settings.model_copy(update={"model": list(map(from_any_folder, settings.model))})
    settings = with_store_named(with_receivers_read(with_cameras_read(settings)))
    with suppress(KeyboardInterrupt):
        run = _join if settings.ray_address else _start
        run(settings, notice, on_ready)


def cause(report: str) -> str:
    """The last line of a traceback, or the first of HAProxy's alerts, whose last names no cause."""
    alert = re.search(r"\[ALERT\] +\(\d+\) : (?:Binding \[.*?\] for \w+ \S+ )?(.*)", report)
    return alert[1] if alert else report.strip().splitlines()[-1]


def _start(settings: Settings, notice: str | None, on_ready: OnReady) -> None:
    _require_free_port(settings)
    check_store(settings)
    backend = choose_backend(settings.backend)
    log.info("backend %s: %s", backend.name, backend.reason)
    check_preprocess(settings.preprocess, backend)
    models = _check_models(settings)
    # Ray hands out the first GPUs that it sees, which may be too old for the backend.
    if devices := visible_ids(backend.gpus):
        os.environ["CUDA_VISIBLE_DEVICES"] = ",".join(devices)
    gpus = len(devices)
    replicas = settings.replicas or (gpus * replicas_per_gpu(models, backend.gpus) if gpus else 1)
    # Where `auto` chooses model by model, the workers make the same choices again.
    decided = {"backend": "auto" if backend.alternative else backend.name}
    preload = [f"{__package__}.deployment"] if available_cores() > 4 else []
    with private_environment(frugal=not gpus and available_cores() <= 4) as folder:
        # The more the replicas can take, the more the proxy has to refuse in an overload.
        threads = max(4, min(replicas, available_cores(), 32))
        os.environ.setdefault("RAY_SERVE_HAPROXY_NBTHREAD", str(threads))
        os.environ[origins.VARIABLE] = ",".join(settings.cors_origin)  # for the proxy
        _import_ray()
        try:
            internals.shield_daemons()
            _init(
                address="local",
                num_gpus=gpus,
                # Replicas ask for no CPU, but Ray starts a worker for each. Those import Serve
                # side by side, where the controller, proxies and replicas would do so in turn.
                num_cpus=replicas + gpus + 4,
                include_dashboard=False,
                object_store_memory=80 << 20,
                **internals.local_init_options(folder, preload),
            )
            internals.require_shielded_daemons()
            _serve(settings.model_copy(update=decided), notice, replicas, gpus, on_ready, devices)
        finally:
            _ignore(signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
            import ray

            ray.shutdown()


def _check_models(settings: Settings) -> list[Model]:
    """Says what is wrong with the options before Ray starts. No weights are loaded for that."""
    cameras = configured_cameras(settings).values()
    try:
        models = load_models(
            settings.model, settings.names, settings.input_size, settings.cfg, settings.family
        )
        check_against_models(cameras, {model.name: model.labels for model in models})
        for model in models:
            check_precision(model, settings.options)
        return models
    except Error:
        if not (settings.watch and (earlier := LastGood(settings).versions())):
            raise
    # The reader will say what is wrong, and serve what it did before.
    check_against_models(cameras, {name: one.labels for name, one in earlier.items()})
    return []


def _join(settings: Settings, notice: str | None, on_ready: OnReady) -> None:
    for key, value in FAST.items():
        os.environ.setdefault(key, value)
    settings, gpus = join_cluster(settings)
    _serve(settings, notice, settings.replicas or 2 * gpus or 1, gpus, on_ready)


def join_cluster(settings: Settings, **options: Any) -> tuple[Settings, int]:
    """Gives the settings with the backend that suits the cluster, and how many GPUs to use."""
    _import_ray()
    import ray

    try:
        _init(address=settings.ray_address, **options)
    except (ConnectionError, ValueError, ray.exceptions.AuthenticationError) as error:
        raise BadOption(f"cannot join Ray at {settings.ray_address}: {error}") from None
    gpus = 0 if settings.backend == "cpu" else int(ray.cluster_resources().get("GPU", 0))
    if settings.backend in ("fused", "tensorrt") and not gpus:
        raise EngineError(
            f"the backend {settings.backend} needs a GPU, but the Ray cluster has none"
        )
    log.info("joined a Ray cluster; using %d GPUs", gpus)
    return settings.model_copy(update={"backend": settings.backend if gpus else "cpu"}), gpus


def _import_ray() -> None:
    """A signal waits for the end of it: a half-imported Ray fails with errors of its own."""
    held: list[int] = []
    handlers = {
        number: signal.signal(number, lambda number, frame: held.append(number))
        for number in (signal.SIGINT, signal.SIGTERM, signal.SIGHUP)
    }
    try:
        importlib.import_module("ray")
    finally:
        for number, handler in handlers.items():
            signal.signal(number, handler)
    for signal_number in held:
        signal.raise_signal(signal_number)


def _init(**options: Any) -> None:
    import ray

    terminate = signal.getsignal(signal.SIGTERM)
    try:
        ray.init(logging_level=logging.ERROR, namespace="serve", **options)
    except SystemExit as stop:  # Ray puts in a handler of its own, which exits
        if stop.code == signal.SIGTERM:
            raise Terminated from None
        raise
    signal.signal(signal.SIGTERM, terminate)


def _serve(
    settings: Settings,
    notice: str | None,
    replicas: int,
    gpus: int,
    on_ready: OnReady,
    own_gpus: Sequence[str] = (),
) -> None:
    import ray
    from ray import serve
    from ray.exceptions import RayError

    from ..server.hub.messages import GpuId
    from .deployment import Deployment
    from .hub import with_hub

    require_places_for_rules()
    logging.getLogger("ray.serve").setLevel(logging.ERROR)
    quiet = {"log_level": "ERROR", "enable_access_log": False}
    deployment = Deployment.options(  # type: ignore[attr-defined]
        num_replicas=replicas,
        ray_actor_options={"num_cpus": 0, "num_gpus": _gpu_share(replicas, gpus)},
    )
    options = settings.for_replicas() | {
        "names": settings.names and settings.names.absolute(),
        "cfg": settings.cfg and settings.cfg.absolute(),
    }
    launch, cluster = time.time_ns(), with_hub(APPLICATION, settings.json_logs)
    try:
        # The workers load the models while Serve starts.
        node = ray.get_runtime_context().get_node_id()
        workers = [GpuId(node, device) for device in own_gpus]
        cluster.hub.configure.remote(launch, Settings.given(**options), workers)
        try:
            serve.start(
                http_options={"host": settings.host, "port": settings.port}, logging_config=quiet
            )
            application = deployment.bind(options, notice, launch)
            serve.run(application, name=APPLICATION, logging_config=quiet)
        except (RuntimeError, TimeoutError, RayError) as error:
            raise EngineError(f"Ray Serve did not start: {cause(str(error))}") from None
        names = ray.get(cluster.hub.served_names.remote(launch))
        on_ready(names, f"{settings.backend}, {replicas} replica{'s' if replicas > 1 else ''}")
        with suppress(KeyboardInterrupt):
            _wait_for_signal(settings)
        if not settings.ray_address:
            cluster.stop_hub()
    finally:
        if settings.ray_address:
            internals.delete_without_waiting(APPLICATION)
            cluster.stop_hub()
            ray.kill(cluster.hub)  # as the cluster goes on running


def _wait_for_signal(settings: Settings) -> None:
    from ray import serve

    try:
        while settings.ray_address or internals.find_raylet():
            time.sleep(1)
    except Terminated:
        log.info("finishing the requests under way")
        serve.delete(APPLICATION)
    else:
        raise EngineError("Ray has stopped; was the machine out of memory?")


def _gpu_share(replicas: int, gpus: int) -> float:
    """Each replica's part of a GPU, rounded down to the four decimals that Ray counts in."""
    if not gpus:
        return 0
    return math.floor(1e4 / math.ceil(replicas / gpus)) / 1e4


def _ignore(*signals: signal.Signals) -> None:
    for number in signals:
        signal.signal(number, signal.SIG_IGN)


def _require_free_port(settings: Settings) -> None:
    """Ray would try the port only after the engines are built."""
    try:
        family = socket.AF_INET6 if ":" in settings.host else socket.AF_INET
        socket.create_server((settings.host, settings.port), family=family).close()
    except OSError as error:
        raise BadOption(
            f"cannot listen on {settings.host}:{settings.port}: {error.strerror}. "
            "Choose another --host or --port."
        ) from None
