"""What the one replica does that looks at the user's files."""

import logging
from collections.abc import Callable, Sequence
from pathlib import Path

from yoloserve.engines.errors import ModelError
from yoloserve.engines.loaders.labels import are_numbers
from yoloserve.engines.loaders.sources import find_models, require_unique_names

from ...settings import Settings
from ..causes import cause_of
from .coordinator import Coordinator
from .transfer import Reading, read_model
from .version import Version
from .watcher import Stamp, Watcher

log = logging.getLogger(__name__)


class Reader:
    def __init__(self, settings: Settings, coordinator: Coordinator) -> None:
        self._settings = settings
        self._coordinator = coordinator
        self._sources = settings.model or ["yolov4-tiny"]
        self._watcher = Watcher(self._sources)
        self._errors: dict[str, str] = {}
        # By model, the state of its files when they were last found to be what is serving.
        self._served_from: dict[str, dict[Path, Stamp | None]] = {}

    def read_first(self, publish: Callable[[Reading], Version]) -> None:
        """At the server's start, when any bad file is an error."""
        paths = find_models(self._sources, self._settings.cfg)
        require_unique_names(paths)
        readings = [read_model(path, self._settings) for path in paths]
        for reading in readings:
            self._watcher.add(reading.stamps)
            self._served_from[reading.version.name] = reading.stamps
            log.info("%s: %s", reading.version.name, reading)
        self._coordinator.start_with(tuple(map(publish, readings)))

    def look(self, serving: Sequence[Version], roll_out: Callable[[Reading], None]) -> None:
        """Roll out the models that have changed or are new. A bad one holds up no other."""
        if not self._watcher.is_due():
            return
        old = {version.name: version.as_given for version in serving}
        paths, errors = self._find()
        for name in old.keys() - paths.keys():
            errors.setdefault(name, "its files are gone")
        for name, path in paths.items():
            try:
                if name not in errors:
                    self._update(path, old.get(name), roll_out)
            except Exception as error:
                errors[name] = cause_of(error)
        self._coordinator.set_errors(errors)
        for name, cause in errors.items():
            self._served_from.pop(name, None)
            if cause != self._errors.get(name):
                outcome = "the old model goes on serving" if name in old else "not served"
                log.error("%s: %s: %s", name, outcome, cause)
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

    def _update(self, path: Path, old: Version | None, roll_out: Callable[[Reading], None]) -> None:
        now, then = self._watcher.stamps, self._served_from.get(path.stem, {})
        has_labels = old is not None and not are_numbers(old.labels)
        if has_labels and path in then and all(now.get(file) == then[file] for file in then):
            return
        reading = read_model(path, self._settings)
        self._watcher.add(reading.stamps)
        if any(now.get(file, seen) != seen for file, seen in reading.stamps.items()):
            return  # it is being written again, and the watcher will say when that has ended
        if has_labels and are_numbers(reading.version.labels):
            raise ModelError("its labels would become class numbers. Is its names file gone?")
        if reading.version != old:
            log.info("%s: loading %s", path.stem, reading)
            roll_out(reading)
            log.info("%s: every replica serves sha256 %s", path.stem, reading.version.sha256[:12])
        self._served_from[path.stem] = {file: now.get(file) for file in reading.stamps}
