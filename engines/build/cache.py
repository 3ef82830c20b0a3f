"""Finds a model's engine in the cache, or builds it there, once for all processes."""

import hashlib
import logging
import shutil
import time
from contextlib import suppress
from functools import cache
from pathlib import Path

from yoloserve import plugins
from yoloserve.plugins.cuda import Gpu
from yoloserve.plugins.trt import is_rtx, tensorrt

from ..errors import EngineError, ModelError
from ..loaders.engine_file import Manifest, Recipe, read_manifest, read_members, write_bundle
from ..model import Model
from ..options import Options
from ..storage import cache_dir, sole_writer
from .attempts import build

log = logging.getLogger(__name__)


@cache
def source_digest() -> str:
    folders = (Path(plugins.__file__).parent, Path(__file__).parents[1])
    files = (path for folder in folders for path in sorted(folder.rglob("*")))
    texts = (path.read_bytes() for path in files if path.suffix in (".py", ".cu", ".cuh"))
    return hashlib.sha256(b"".join(texts)).hexdigest()


def recipe_for(model: Model, options: Options, target: Gpu | str) -> Recipe:
    """`target` is the GPU at hand, or a compute capability to build for ahead of time."""
    trt, digest, batches = tensorrt(), model.digest, options.batches(model)
    if isinstance(target, str):
        names = trt.ComputeCapability.__members__ if is_rtx() else ()
        known = sorted((f"{n[2:-1]}.{n[-1]}" for n in names if n.startswith("SM")), key=float)
        if target not in known:
            raise EngineError(
                f"cannot build for compute capability {target}: "
                + (f"choose from {', '.join(known)}" if known else "that needs the extra `rtx`")
            )
    if model.files[0].suffix.lower() == ".engine":
        stored = read_manifest(model.files[0]).recipe
        digest = stored.model
        if options == Options():  # the file's own settings stand, unless others were asked for
            options, batches = Options(stored.precision, stored.plugins), stored.batches
    return Recipe(
        model=digest,
        precision=options.precision,
        plugins=options.plugins,
        batches=batches,
        source=source_digest(),
        tensorrt=f"{'RTX ' if is_rtx() else ''}{trt.__version__}",
        capability=target if isinstance(target, str) else "{}.{}".format(*target.capability),
        gpu="" if isinstance(target, str) else target.name,
    )


def load_or_build(model: Model, recipe: Recipe) -> tuple[Manifest, dict[str, bytes]]:
    key = hashlib.sha256(recipe.model_dump_json().encode()).hexdigest()[:24]
    path = cache_dir() / "engines" / key / "model.engine"
    with suppress(ModelError, OSError):  # needs no lock, so a read-only cache serves too
        return read_manifest(path), read_members(path)
    with sole_writer(path):
        with suppress(ModelError, FileNotFoundError):  # another process may have been quicker
            return read_manifest(path), read_members(path)
        for killed in path.parent.glob(".partial-*"):
            shutil.rmtree(killed)
        reason, ready = _why(model, recipe, path)
        log.info("%s: building the engine, as %s", model.name, reason)
        started = time.monotonic()
        manifest, members = build(model, recipe, ready)
        write_bundle(path, manifest, members)
    verdict = "" if manifest.error is None else f", within {manifest.error:.2%} of the CPU"
    log.info("%s: built in %.0f s%s", model.name, time.monotonic() - started, verdict)
    return manifest, members


def _why(
    model: Model, recipe: Recipe, path: Path
) -> tuple[str, tuple[Manifest, dict[str, bytes]] | None]:
    """Why there is nothing in the cache, and the plans of the model's own file if they fit."""
    if path.exists():
        return "the cached one is damaged", None
    if (file := model.files[0]).suffix.lower() == ".engine":
        stored = read_manifest(file)
        anywhere = stored.recipe.model_copy(update={"gpu": stored.recipe.gpu or recipe.gpu})
        if changes := recipe.differences(anywhere):
            return f"the file's own does not fit: {'; '.join(changes)}", None
        return "the file's own is yet to be compared with the CPU", (stored, read_members(file))
    earlier = []
    for other in path.parent.parent.glob(f"*/{path.name}"):
        with suppress(ModelError, OSError):
            if (manifest := read_manifest(other)).name == model.name:
                earlier.append(recipe.differences(manifest.recipe))
    earlier.sort(key=len)
    return "; ".join(earlier[0]) if earlier else "none is cached yet", None
