from collections.abc import Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Annotated

from typer import Option

from yoloserve.engines.cores import available_cores

from .. import web
from ..errors import BadOption
from ..evaluation.benchmark import measure, over_http
from ..query import Query
from ..settings import Settings
from . import common

SAMPLE = Path(web.__file__).with_name("sample.jpg")


def bench(
    model: common.ModelOption = None,
    url: Annotated[str | None, Option(help="Measure this running server instead.")] = None,
    image: Annotated[Path, Option(help="What to send.", show_default="a built-in JPEG")] = SAMPLE,
    clients: Annotated[
        int | None, Option(min=1, max=1024, help="At once, under load.", show_default="to suit")
    ] = None,
    seconds: Annotated[float, Option(min=0.1, max=3600, help="For each measurement.")] = 5,
    api_key: Annotated[str | None, Option(help="The server's key.")] = None,
    cfg: common.CfgOption = None,
    names: common.NamesOption = None,
    size: common.SizeOption = None,
    family: common.FamilyOption = None,
    backend: common.BackendOption = None,
    precision: common.PrecisionOption = None,
    calibration: common.CalibrationOption = None,
    min_agreement: common.MinAgreementOption = None,
    plugins: common.PluginsOption = None,
    preprocess: common.PreprocessOption = None,
    json: common.JsonOption = False,
) -> None:
    """Measure throughput, latency and the time per stage, for one client and under load."""
    if model and url:
        raise BadOption("give --model or --url, not both; a URL may end in /detect?model=NAME")
    settings = Settings.given(
        model=model and [model],
        api_key=api_key or None,
        cfg=cfg,
        names=names,
        size=size,
        family=family,
        backend=backend,
        precision=precision,
        calibration=calibration,
        min_agreement=min_agreement,
        plugins=plugins,
        preprocess=preprocess,
    )
    data = image.read_bytes()
    if url:
        key = settings.api_key[0] if settings.api_key else None
        call, subject, enough = over_http(url, data, key), {"url": url}, 32
    else:
        pipeline, query = common.pipeline_of(settings), Query()
        call = lambda: pipeline.submit(data, query).result().seconds  # noqa: E731
        subject = {"model": pipeline.model.name, "backend": pipeline.device.backend}
        enough = (
            4 * pipeline.device.batch_sizes[-1] if pipeline.device.is_gpu else 2 * available_cores()
        )
    with common.errors.status("Measuring"):
        alone, loaded = (measure(call, count, seconds) for count in (1, clients or enough))
    if json:
        common.print_json({**subject, **asdict(loaded), "one_client": asdict(alone)})
        return
    rows: list[Sequence[object]] = [
        ("images a second", alone.images_per_second, loaded.images_per_second),
        ("shed", alone.shed, loaded.shed),
    ]
    rows += [(f"latency {p}, ms", alone.latency_ms[p], v) for p, v in loaded.latency_ms.items()]
    rows += [(f"{s}, ms", alone.stages_ms.get(s, ""), v) for s, v in loaded.stages_ms.items()]
    common.print_table(
        [", ".join(subject.values()), ">1 client", f">{loaded.clients} clients"], rows
    )
