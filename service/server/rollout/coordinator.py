"""A server's one record of what it serves, with the bytes. On Ray it lives in the hub."""

import threading
from collections.abc import Callable, Mapping
from dataclasses import dataclass, field, replace
from pathlib import Path

from yoloserve.engines.errors import ModelError
from yoloserve.engines.storage import replacing

from .version import VERSIONS, Version, sha256_of

PIECE = 4 << 20  # bytes of a file in one call, as Ray's object store is small


@dataclass(frozen=True)
class Plan:
    """What the replicas are to do."""

    serving: tuple[Version, ...] = ()  # the first is the default
    reader: str | None = None  # the replica that looks at the user's files
    candidate: Version | None = None  # to be loaded beside what is serving
    refusal: str | None = None  # why a replica could not load the last candidate
    errors: Mapping[str, str] = field(default_factory=dict)  # by model: why its files are not used
    revision: int = 0


class Coordinator:
    """Any thread may call it. The replica that has been here longest is the reader."""

    def __init__(self, folder: Path, is_alive: Callable[[str], bool] = lambda _: True) -> None:
        self.scratch = folder  # a folder on the caller's node, which goes when the server does
        self._files = folder / "files"
        self._files.mkdir(parents=True, exist_ok=True)
        self._is_alive = is_alive
        self._changed = threading.Condition()
        self._loaded: dict[str, frozenset[str]] = {}  # by replica, the ids of its versions
        self._trial: tuple[Version, int] | None = None  # what the reader tries, and its file's date
        self._fatal: set[tuple[Version, int]] = set()  # trials that the reader did not survive
        # Ray restarts a hub that has crashed, which then goes on from this file. It is written
        # only once a replica has loaded the models, so that a failed start is tried afresh.
        self._record = folder / "serving"
        serving = VERSIONS.validate_json(self._record.read_bytes()) if self._record.exists() else ()
        self._plan = Plan(serving)

    def sync(self, replica: str, loaded: frozenset[str], seen: int, patience: float) -> Plan:
        """The plan, as soon as it is another than revision `seen`, or after `patience` seconds."""
        with self._changed:
            self._loaded[replica] = loaded
            for other in [one for one in self._loaded if one != replica]:
                if not self._is_alive(other):
                    if other == self._plan.reader and self._trial:
                        self._fatal.add(self._trial)
                    self._remove(other)
            self._update(reader=next(iter(self._loaded)))
            serving, candidate = self._plan.serving, self._plan.candidate
            if serving and not self._record.exists() and {one.id for one in serving} <= loaded:
                self._save(serving)
            if candidate and all(candidate.id in ids for ids in self._loaded.values()):
                by_name = {version.name: version for version in (*serving, candidate)}
                self._save(tuple(by_name.values()))
                self._update(serving=tuple(by_name.values()), candidate=None)
                self.end_trial()
            self._changed.wait_for(lambda: self._plan.revision != seen, patience)
            return self._plan

    def leave(self, replica: str) -> None:
        """It has stopped in good order, or could not start."""
        with self._changed:
            self._remove(replica)
            if not self._loaded and not self._record.exists():
                self._update(serving=())

    def served_names(self) -> list[str]:
        return [version.name for version in self._plan.serving]

    def is_deserted(self) -> bool:
        with self._changed:
            return not any(map(self._is_alive, self._loaded))

    # The reader's calls.

    def start_with(self, versions: tuple[Version, ...]) -> None:
        with self._changed:
            self._update(serving=self._plan.serving or versions)

    def begin_trial(self, version: Version, modified: int) -> None:
        """The reader loads a version first and alone, in case that ends its process."""
        with self._changed:
            if (version, modified) in self._fatal:
                raise ModelError(
                    "a process died while it loaded these files. Was it out of memory? To try "
                    "them again, touch one of them."
                )
            self._trial = version, modified

    def condemn_trial(self) -> None:
        """Loading it has ended the GPU's worker, which will take the reader with it."""
        with self._changed:
            if self._trial:
                self._fatal.add(self._trial)

    def propose(self, version: Version) -> None:
        """It is served once every replica has loaded it."""
        with self._changed:
            self._trial = None
            self._update(candidate=version, refusal=None)

    def end_trial(self) -> None:
        """Delete the files that nothing needs."""
        with self._changed:
            self._trial = None
            versions = filter(None, (*self._plan.serving, self._plan.candidate))
            needed = {digest for version in versions for _, digest in version.files}
            for file in self._files.iterdir():
                if file.name not in needed:
                    file.unlink()

    def set_errors(self, errors: Mapping[str, str]) -> None:
        with self._changed:
            self._update(errors=errors)

    def write(self, offset: int, piece: bytes) -> None:
        """A piece of the next file."""
        with (self._files / "incoming").open("r+b" if offset else "wb") as file:
            file.seek(offset)
            file.write(piece)

    def keep(self, digest: str) -> None:
        """File what was written under its SHA-256, unless that is another than `digest`."""
        incoming = self._files / "incoming"
        if sha256_of(incoming) != digest:
            raise ModelError("a file changed while it was read. Is it still being written?")
        incoming.replace(self._files / digest)

    # Any replica's calls.

    def read(self, digest: str, offset: int) -> bytes:
        with (self._files / digest).open("rb") as file:
            file.seek(offset)
            return file.read(PIECE)

    def refuse(self, version: Version, cause: str) -> None:
        with self._changed:
            if self._plan.candidate == version:
                self._update(candidate=None, refusal=cause)

    def _remove(self, replica: str) -> None:
        self._loaded.pop(replica, None)
        if replica == self._plan.reader:  # the next one begins again
            self._trial = None
            self._update(reader=None, candidate=None)

    def _save(self, serving: tuple[Version, ...]) -> None:
        with replacing(self._record) as scratch:
            scratch.write_bytes(VERSIONS.dump_json(serving))

    def _update(self, **changes: object) -> None:
        plan = replace(self._plan, **changes)  # type: ignore[arg-type]
        if plan != self._plan:
            self._plan = replace(plan, revision=plan.revision + 1)
            self._changed.notify_all()
