"""`export` and `build`."""

from pathlib import Path
from typing import Annotated

from typer import Option

from yoloserve.engines.backends.choice import choose_backend
from yoloserve.engines.build.loading import prepare_engine
from yoloserve.engines.errors import EngineError
from yoloserve.engines.fallbacks import Fallbacks
from yoloserve.engines.loaders.engine_file import write_bundle
from yoloserve.engines.loaders.onnx.file import export_onnx
from yoloserve.engines.storage import replacing
from yoloserve.plugins.cuda import Gpu

from ..errors import BadOption
from ..settings import Settings
from . import common


def export(
    output: Annotated[Path, Option("--output", "-o", help="The .onnx file to write.")],
    model: common.ModelOption = None,
    names: common.NamesOption = None,
    size: common.SizeOption = None,
    keep_plugins: Annotated[
        bool, Option("--keep-plugins", help="Write plugin nodes, which only TensorRT can run.")
    ] = False,
) -> None:
    """Write a model as one ONNX file, with its labels and pre-processing settings."""
    _check_output(output, ".onnx")
    loaded = common.model_of(Settings.given(model=model and [model], names=names, size=size))
    if output.exists() and output.samefile(loaded.files[0]):
        raise BadOption(f"the output {output} is the model's own file; choose another")
    with replacing(output) as scratch:
        scratch.write_bytes(export_onnx(loaded, keep_plugins).SerializeToString())
    common.print_table(["model", "file"], [[loaded.name, output]])


def build(
    model: common.ModelOption = None,
    names: common.NamesOption = None,
    size: common.SizeOption = None,
    precision: common.PrecisionOption = None,
    plugins: common.PluginsOption = None,
    max_batch: common.MaxBatchOption = None,
    compute_capability: Annotated[
        str | None, Option(metavar="8.9", help="Build for this kind of RTX GPU; none need be here.")
    ] = None,
    output: Annotated[
        Path | None, Option("--output", "-o", help="Also write an .engine file that serves alone.")
    ] = None,
    json: common.JsonOption = False,
) -> None:
    """Build a model's TensorRT engine into the cache, and say what it holds."""
    if output:
        _check_output(output, ".engine")
    settings = Settings.given(
        model=model and [model],
        names=names,
        size=size,
        precision=precision,
        plugins=plugins,
        max_batch=max_batch,
    )
    loaded, backend = common.model_of(settings), choose_backend("auto")
    gpu = next(iter(backend.gpus), None)
    target: Gpu | str
    if gpu and compute_capability in (None, "{}.{}".format(*gpu.capability)):
        target = gpu
    elif compute_capability:
        target = compute_capability
    else:
        raise EngineError(
            f"{backend.reason}. With the extra `rtx`, --compute-capability needs no GPU."
        )
    with common.errors.status("Building"):
        bundle = prepare_engine(loaded, settings.options, target, Fallbacks(loaded.name))
    if output:
        write_bundle(output, bundle, graph=export_onnx(loaded, keep_plugins=True))
    manifest, recipe = bundle.manifest, bundle.manifest.recipe
    facts = {
        "model": loaded.name,
        "tensorrt": recipe.tensorrt,
        "compute_capability": recipe.capability,
        "precision": manifest.precision,
        "batch_sizes": list(manifest.batches),
        "plugins": list(manifest.plugins),
        "difference_from_cpu": manifest.error,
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


def _check_output(path: Path, suffix: str) -> None:
    """The suffix is how the file is known again, and keeps a slip from overwriting the weights."""
    if path.suffix.lower() != suffix:
        raise BadOption(f"the output {path} must end in {suffix}")
    path.parent.mkdir(parents=True, exist_ok=True)
