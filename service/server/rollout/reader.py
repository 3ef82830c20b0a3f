"""What the one process does that looks at the user's files."""

import logging
from collections.abc import Callable, Container, Sequence
from functools import partial
from pathlib import Path

from yoloserve.engines.errors import ModelError
from yoloserve.engines.loaders.labels import are_numbers
from yoloserve.engines.loaders.sources import find_models, require_unique_names

from ...settings import Settings
from ..causes import cause_of, encodable
from .last_good import LastGood
from .transfer import FoundModel, HubCalls, download_file, read_model, upload_file
from .version import Version
from .watcher import Stamp, Watcher

log = logging.getLogger(__name__)


class ModelReader:
    def __init__(self, settings: Settings, hub: HubCalls) -> None:
        self._settings = settings
        self._hub = hub
        self._sources = settings.model or ["yolov4-tiny"]
        self._watcher = Watcher(self._sources)
        self._last_good = LastGood(settings)
        self._saved: Sequence[Version] = ()
        self._errors: dict[str, str] = {}
        # By model, the state of its files when they were last found to be what is serving.
        self._served_from: dict[str, dict[Path, Stamp | None]] = {}

    def read_first(
        self, publish: Callable[[FoundModel], Version], try_out: Callable[[FoundModel], Version]
    ) -> None:
        """At the server's start. Without --watch, any bad file is an error."""
        if self._settings.watch:
            self._hub.start_with(self._resume(try_out))
            return
        paths = find_models(self._sources, self._settings.cfg)
        require_unique_names(paths)
        models = [read_model(path, self._settings) for path in paths]
        for found in models:
            log.info("%s: %s", found.version.name, found)
        self._hub.start_with(tuple(map(publish, models)))

    def _resume(self, try_out: Callable[[FoundModel], Version]) -> tuple[Version, ...]:
        """Go on as the last run would have: with its default, and its models for bad files."""
        earlier, (paths, errors) = self._last_good.versions(), self._find()
        names = list(dict.fromkeys([*(n for n in earlier if n in paths or n in errors), *paths]))
        serving: dict[str, Version] = {}
        for name in names:
            try:
                if name not in errors:
                    found = read_model(paths[name], self._settings)
                    self._watcher.add(found.stamps)
                    if name in earlier:
                        self._check_cameras(earlier[name], found.version, name == names[0])
                    log.info("%s: %s", name, found)
                    serving[name], self._served_from[name] = try_out(found), found.stamps
            except Exception as error:
                errors[name] = cause_of(error)
            if name not in serving and name in earlier:
                for _, digest in earlier[name].files:
                    upload_file(self._last_good.file(digest), digest, self._hub)
                serving[name] = earlier[name]
        # Only one of a folder's models can be left out.
        for name, cause in errors.items():
            is_named = name in (Path(source).stem for source in self._sources)
            if name not in serving and (is_named or not serving):
                raise ModelError(cause)
        self._report(errors, serving)
        return tuple(serving.values())

    def look(self, serving: Sequence[Version], roll_out: Callable[[FoundModel], None]) -> None:
        """Roll out the models that have changed or are new. A bad one holds up no other."""
        if serving != self._saved:
            self._last_good.save(serving, partial(download_file, self._hub))
            self._saved = serving
        if not self._watcher.is_due():
            return
        old = {version.name: version.as_given for version in serving}
        paths, errors = self._find()
        for name in old.keys() - paths.keys():
            errors.setdefault(name, "its files are gone")
        for name, path in paths.items():
            try:
                if name not in errors:
                    self._update(path, old.get(name), name == serving[0].name, roll_out)
            except Exception as error:
                errors[name] = cause_of(error)
        self._report(errors, old)

    def _report(self, errors: dict[str, str], old: Container[str]) -> None:
        self._hub.set_errors({encodable(name): cause for name, cause in errors.items()})
        for name, cause in errors.items():
            self._served_from.pop(name, None)
            if cause != self._errors.get(name):
                outcome = "the old model goes on serving" if name in old else "not served"
                log.error("%s: %s: %s", encodable(name), outcome, cause)
        for name in self._errors.keys() - errors.keys():
            log.info("%s: its error has cleared", encodable(name))
        self._errors = errors
        if errors:
            self._watcher.retry_later()

    def _find(self) -> tuple[dict[str, Path], dict[str, str]]:
        """Each model's file, and the errors, by the model's name."""
        paths: dict[str, Path] = {}
        errors = {}
        for source in self._sources:
            try:
                for path in find_models([source], self._settings.cfg):
                    if paths.setdefault(path.stem, path) != path:
                        errors[path.stem] = f"{paths[path.stem]} and {path} have the same name"
            except (ModelError, OSError) as error:
                errors[Path(source).stem] = cause_of(error)
        return paths, errors

    def _update(
        self,
        path: Path,
        old: Version | None,
        is_default: bool,
        roll_out: Callable[[FoundModel], None],
    ) -> None:
        now, then = self._watcher.stamps, self._served_from.get(path.stem, {})
        has_labels = old is not None and not are_numbers(old.labels)
        if has_labels and path in then and all(now.get(file) == then[file] for file in then):
            return
        found = read_model(path, self._settings)
        self._watcher.add(found.stamps)
        if any(now.get(file, seen) != seen for file, seen in found.stamps.items()):
            return  # it is being written again, and the watcher will say when that has ended
        if has_labels and are_numbers(found.version.labels):
            raise ModelError("its labels would become class numbers. Is its names file gone?")
        if old:
            self._check_cameras(old, found.version, is_default)
        if found.version != old:
            log.info("%s: loading %s", path.stem, found)
            roll_out(found)
            log.info("%s: every replica serves sha256 %s", path.stem, found.version.sha256[:12])
        self._served_from[path.stem] = {file: now.get(file) for file in found.stamps}

    def _check_cameras(self, old: Version, new: Version, is_default: bool) -> None:
        """Raise if the new labels would stop a camera that works with the old ones."""
        for camera in self._hub.cameras():
            if camera.options.model == new.name or (is_default and not camera.options.model):
                fault = camera.fault_with(new.labels)
                if fault and not camera.fault_with(old.labels):
                    raise ModelError(f"it would stop the camera {camera.name}: {fault}")
