import logging
import sys
from pathlib import Path
from typing import Annotated

from typer import Option

from yoloserve.plugins.errors import Error

from ..logs import printable, start_logging
from ..settings import Settings
from . import common
from .command_line import hide_arguments

log = logging.getLogger(__name__)

LIMITS, ALERTS = "Limits", "Alerts"
TlsVerifyOption = Annotated[
    str | None,
    Option(
        metavar="FILE|false",
        help="Trust these certificates for it. Or check none.",
        show_default="the system's",
        rich_help_panel=ALERTS,
    ),
]


def serve(
    model: Annotated[
        list[str] | None,
        Option(
            help=f"{common.MODEL_HELP} Or a folder of models. Repeat it; the first is the default.",
            show_default=common.DEFAULT_MODEL,
        ),
    ] = None,
    cfg: common.CfgOption = None,
    names: common.NamesOption = None,
    size: common.SizeOption = None,
    family: common.FamilyOption = None,
    watch: Annotated[
        bool | None,
        Option("--watch", help="Take up changes of the models' files and of the cameras file."),
    ] = None,
    backend: common.BackendOption = None,
    precision: common.PrecisionOption = None,
    calibration: common.CalibrationOption = None,
    min_agreement: common.MinAgreementOption = None,
    plugins: common.PluginsOption = None,
    preprocess: common.PreprocessOption = None,
    max_batch: common.MaxBatchOption = None,
    host: Annotated[
        str | None, Option(help="The address to listen on.", show_default="127.0.0.1")
    ] = None,
    port: Annotated[int | None, Option(help="The port to listen on.", show_default="8000")] = None,
    api_key: Annotated[
        list[str] | None,
        Option(help="Require this key of clients. Repeat it to accept any of several."),
    ] = None,
    admin_key: Annotated[
        list[str] | None,
        Option(help="Let this key add, change and remove cameras. It is an API key too."),
    ] = None,
    allowed_host: Annotated[
        list[str] | None,
        Option(
            metavar="NAME",
            help="With no key, answer requests for this name too, or * for any. Repeat it.",
        ),
    ] = None,
    cors_origin: Annotated[
        list[str] | None,
        Option(help="Let pages of this origin call the server, or * for any. Repeat it for more."),
    ] = None,
    replicas: Annotated[
        int | None, Option(help="Processes that answer HTTP.", show_default="to suit")
    ] = None,
    ray_address: Annotated[str | None, Option(help="Join this Ray cluster.")] = None,
    json_logs: Annotated[
        bool | None, Option("--json-logs", help="Log as JSON, with a line for each request.")
    ] = None,
    camera: Annotated[
        list[str] | None,
        Option(
            metavar="NAME=URL", help="Track in a live stream, such as RTSP, or a device. Repeat it."
        ),
    ] = None,
    cameras: Annotated[
        Path | None,
        Option(metavar="FILE.yaml", help="Cameras, each with its model, options, lines and zones."),
    ] = None,
    camera_tls_verify: Annotated[
        str | None,
        Option(
            metavar="FILE|false",
            help="Trust these certificates for cameras, such as self-signed ones. Or check none.",
            show_default="the system's",
        ),
    ] = None,
    store: Annotated[
        str | None,
        Option(
            metavar="PATH|postgresql://...",
            help="Where the cameras' history and edited settings are kept.",
            show_default="a SQLite file in your data folder",
        ),
    ] = None,
    keep_days: Annotated[
        float | None,
        Option(help="How long events are kept. Hourly totals stay for good.", show_default="90"),
    ] = None,
    webhook: Annotated[
        list[str] | None,
        Option(metavar="URL", help="Post each alert here. Repeat it.", rich_help_panel=ALERTS),
    ] = None,
    webhook_secret: Annotated[
        str | None, Option(help="Sign the posts with this.", rich_help_panel=ALERTS)
    ] = None,
    webhook_tls_verify: TlsVerifyOption = None,
    mqtt: Annotated[
        str | None,
        Option(
            metavar="URL",
            help="Send events, counts and alerts to this broker, as in mqtt://user:password@host.",
            rich_help_panel=ALERTS,
        ),
    ] = None,
    mqtt_tls_verify: TlsVerifyOption = None,
    max_request_mib: Annotated[
        float | None, Option(help="A request's size.", show_default="128", rich_help_panel=LIMITS)
    ] = None,
    max_images: Annotated[
        int | None, Option(help="Images in a request.", show_default="64", rich_help_panel=LIMITS)
    ] = None,
    max_megapixels: Annotated[
        float | None,
        Option(help="An image's or frame's size.", show_default="250", rich_help_panel=LIMITS),
    ] = None,
    max_queue: Annotated[
        int | None,
        Option(help="Images that a replica holds before it answers 429.", rich_help_panel=LIMITS),
    ] = None,
    deepstack_max_detections: Annotated[
        int | None,
        Option(
            help="On the DeepStack routes; Frigate needs 20.",
            show_default="300",
            rich_help_panel=LIMITS,
        ),
    ] = None,
    hang_seconds: Annotated[
        float | None,
        Option(
            help="Replace a process whose batch takes longer.",
            show_default="120",
            rich_help_panel=LIMITS,
        ),
    ] = None,
) -> None:
    """Serve models over HTTP. Each option is also a variable: --api-key is YOLOSERVE_API_KEY."""
    settings = Settings.given(**locals())
    if sys.platform != "linux":
        raise Error(
            "serve needs Linux, as its proxy, HAProxy, does. Here, use `docker compose up cpu`, "
            "or WSL 2 on Windows. detect, track, eval and Detector need neither."
        )
    from ..ray.server import run_server  # which imports what only Linux has

    start_logging(settings.json_logs)
    hide_arguments(
        [
            *([store] if store and "://" in store else ()),
            *(camera or ()),
            *(api_key or ()),
            *(admin_key or ()),
        ]
    )
    hide_arguments(filter(None, [*(webhook or ()), webhook_secret, mqtt]))
    settings, notice = common.with_first_model(settings.with_own_host_allowed())

    def announce(models: list[str], running_on: str) -> None:
        reachable = {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(settings.host, settings.host)
        url = f"http://{f'[{reachable}]' if ':' in reachable else reachable}:{settings.port}"
        served = printable(", ".join(models))
        if settings.json_logs:
            log.info(
                "ready", extra={"fields": {"model": served, "backend": running_on, "url": url}}
            )
            return
        keys = settings.api_key or []
        shown = "$YOLOSERVE_API_KEY" if len(keys) == 1 else "KEY"
        key = f' -H "Authorization: Bearer {shown}"' if keys else ""
        print(
            f"yoloserve is ready\n  model    {served}\n  backend  {running_on}\n  address  {url}\n"
            f"  try      curl{key} --data-binary @photo.jpg {url}/detect",
            flush=True,
        )

    run_server(settings, notice, announce)
