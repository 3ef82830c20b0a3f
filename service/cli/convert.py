"""`export` and `build`."""

from pathlib import Path
from typing import Annotated, Any, Literal

from typer import Option

from yoloserve.engines.backends.choice import Backend, choose_backend
from yoloserve.engines.build.loading import prepare_engine
from yoloserve.engines.errors import EngineError
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.engines.loaders.engine_file import pack_bundle
from yoloserve.engines.loaders.onnx.file import export_onnx, is_exported
from yoloserve.engines.model import Model
from yoloserve.engines.options import GpuBackend
from yoloserve.plugins.cuda import Gpu

from ..errors import BadOption
from ..pipeline.int8 import at_precision
from ..settings import Settings
from . import common, kinds
from .saver import Saver, Target


def export(
    output: Annotated[Path, Option("--output", "-o", help="The .onnx file to write.")],
    model: common.ModelOption = None,
    cfg: common.CfgOption = None,
    names: common.NamesOption = None,
    size: common.SizeOption = None,
    family: common.FamilyOption = None,
    precision: Annotated[
        Literal["fp32", "int8"] | None, Option(help="Of the file.", show_default="the model's own")
    ] = None,
    calibration: common.CalibrationOption = None,
    min_agreement: common.MinAgreementOption = None,
    keep_plugins: Annotated[
        bool, Option("--keep-plugins", help="Write plugin nodes, which only TensorRT can run.")
    ] = False,
    json: common.JsonOption = False,
) -> None:
    """Write a model as one ONNX file, with its labels and pre-processing settings."""
    _check_suffix(output, ".onnx")
    settings = Settings.given(
        model=model and [model],
        cfg=cfg,
        names=names,
        size=size,
        family=family,
        precision=precision,
        calibration=calibration,
        min_agreement=min_agreement,
    )
    loaded = common.model_of(settings)
    with Saver() as saver:
        saver.protect_model(loaded, settings)
        saver.check(target := Target("--output", output, is_exported))
        loaded = at_precision(loaded, settings.options, choose_backend("cpu"))
        saver.write(target, export_onnx(loaded, keep_plugins).SerializeToString())
    facts = {"model": loaded.name, "file": str(output), **_int8_facts(loaded)}
    if json:
        common.print_json({"precision": "int8" if loaded.int8 else "fp32", **facts})
    else:
        common.print_table(
            [key.replace("_", " ") for key in facts],
            [["unchecked" if value is None else value for value in facts.values()]],
        )


def _int8_facts(model: Model) -> dict[str, Any]:
    if not (facts := model.int8):
        return {}
    agreement = facts.agreement and round(facts.agreement, 4)
    return {"agreement": agreement, "int8_layers": facts.int8_layers, "layers": facts.layers}


def build(
    model: common.ModelOption = None,
    cfg: common.CfgOption = None,
    names: common.NamesOption = None,
    size: common.SizeOption = None,
    family: common.FamilyOption = None,
    backend: Annotated[GpuBackend, Option(help="What to build for.")] = "tensorrt",
    precision: common.PrecisionOption = None,
    calibration: common.CalibrationOption = None,
    min_agreement: common.MinAgreementOption = None,
    plugins: common.PluginsOption = None,
    max_batch: common.MaxBatchOption = None,
    compute_capability: Annotated[
        str | None, Option(metavar="8.9", help="Build for this kind of GPU; none need be here.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Also write an .engine file that serves alone.")
    ] = None,
    json: common.JsonOption = False,
) -> None:
    """Build a model's engine into the cache, and say what it holds."""
    if output:
        _check_suffix(output, ".engine")
    settings = Settings.given(
        model=model and [model],
        cfg=cfg,
        names=names,
        size=size,
        family=family,
        precision=precision,
        calibration=calibration,
        min_agreement=min_agreement,
        plugins=plugins,
        max_batch=max_batch,
    )
    loaded = common.model_of(settings)
    with Saver() as saver:
        saver.protect_model(loaded, settings)
        if saved := output and Target("--output", output, kinds.our_engine):
            saver.check(saved)
        target = _target(backend, compute_capability)
        chosen = Backend(backend, "as asked", (target,) if isinstance(target, Gpu) else ())
        chosen.for_model(loaded, settings.options)
        loaded = at_precision(loaded, settings.options, chosen)
        with common.errors.status("Building"):
            bundle = prepare_engine(
                loaded, settings.options, target, Fallbacks(loaded.name), backend=backend
            )
        if saved:
            with saver.open(saved) as file:
                pack_bundle(file, bundle, graph=export_onnx(loaded, keep_plugins=True))
    manifest, recipe = bundle.manifest, bundle.manifest.recipe
    facts = {
        "model": loaded.name,
        "backend": backend,
        "tensorrt": recipe.tensorrt or None,
        "compute_capability": recipe.capability,
        "precision": manifest.precision,
        "batch_sizes": list(manifest.batches),
        "plugins": list(manifest.plugins),
        "difference_from_cpu": manifest.error,
        **_int8_facts(loaded),
        "file": output and str(output),
    }
    if json:
        common.print_json(facts)
        return
    rows = [
        (key.replace("_", " "), ", ".join(map(str, v)) or "none" if isinstance(v, list) else v)
        for key, v in facts.items()
        if v is not None
    ]
    common.print_table(["engine", ""], rows)


def _target(backend: GpuBackend, capability: str | None) -> Gpu | str:
    """The GPU at hand, unless another kind is asked for."""
    try:
        gpu = choose_backend(backend).gpus[0]
    except EngineError as error:
        if capability:
            return capability
        raise EngineError(
            f"{error.__cause__}. With `rtx` or `fused`, --compute-capability needs no GPU."
        ) from None
    major, minor = gpu.capability
    return capability if capability and capability != f"{major}.{minor}" else gpu


def _check_suffix(path: Path, suffix: str) -> None:
    """The suffix is how the file is known again."""
    if path.suffix.lower() != suffix:
        raise BadOption(f"the output {path} must end in {suffix}")
