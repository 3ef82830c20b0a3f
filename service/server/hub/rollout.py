"""What one launch serves, and how far its members are with a new model."""

import asyncio
from collections.abc import Callable, Collection, Mapping
from dataclasses import replace

from yoloserve.engines.errors import ModelError

from ..rollout.version import Version
from .files import ModelFiles
from .messages import Identity, ModelPlan


class Rollout:
    """The member that has run networks for longest is the reader. All is on the hub's loop."""

    def __init__(
        self, files: ModelFiles, serving: tuple[Version, ...], on_change: Callable[[], None]
    ) -> None:
        self.files = files
        is_whole = all(digest in files for version in serving for _, digest in version.files)
        self.plan = ModelPlan(serving if is_whole else ())
        self.is_proven = bool(self.plan.serving)  # a member has loaded what is serving
        self._on_change = on_change
        self._loaded: dict[Identity, frozenset[str]] = {}  # the ids of each member's versions
        self._needs: dict[Identity, Collection[str] | None] = {}  # models' names; None is all
        self._trial: tuple[Version, int] | None = None  # what the reader tries, and its file's date
        self._fatal: set[tuple[Version, int]] = set()  # trials that the reader did not survive

    def note(self, member: Identity, loaded: frozenset[str], needs: Collection[str] | None) -> None:
        self._loaded[member], self._needs[member] = loaded, needs
        serving = self.plan.serving
        if not self.is_proven and serving and all(version.id in loaded for version in serving):
            self.is_proven = True
            self._on_change()
        self._advance()

    def remove(self, member: Identity, has_died: bool) -> None:
        if self._loaded.pop(member, None) is None:
            return
        del self._needs[member]
        if member.name == self.plan.reader:  # the next one begins again
            if has_died and self._trial:
                self._fatal.add(self._trial)
            self._trial = None
            serving = self.plan.serving if self.is_proven else ()
            self._update(reader=None, candidate=None, serving=serving)
        self._advance()

    def plan_for(self, member: Identity) -> ModelPlan:
        plan, needs = self.plan, self._needs.get(member)
        if needs is None:
            return plan
        serving = tuple(one for one in plan.serving if one.name in needs) or plan.serving[:1]
        is_needed = plan.candidate and plan.candidate.name in needs
        return replace(plan, serving=serving, candidate=plan.candidate if is_needed else None)

    def _advance(self) -> None:
        if self.plan.reader is None:
            runners = (
                one.name
                for one in self._loaded
                if one.role == "worker" or (one.role == "replica" and not one.gpu)
            )
            self._update(reader=next(runners, None))
        if (candidate := self.plan.candidate) and all(
            candidate.id in ids or not self.plan_for(one).candidate
            for one, ids in self._loaded.items()
        ):
            by_name = {version.name: version for version in (*self.plan.serving, candidate)}
            self._update(serving=tuple(by_name.values()), candidate=None)

    # The reader's calls.

    async def write(self, offset: int, piece: bytes) -> None:
        await asyncio.to_thread(self.files.write, offset, piece)

    async def keep(self, digest: str) -> None:
        await asyncio.to_thread(self.files.keep, digest)

    async def start_with(self, versions: tuple[Version, ...]) -> None:
        self._update(serving=self.plan.serving or versions)

    async def begin_trial(self, version: Version, modified: int) -> None:
        """The reader loads a version first and alone, in case that ends its process."""
        if (version, modified) in self._fatal:
            raise ModelError(
                "a process died or hung while it tried these files. Was it out of memory? To try "
                "them again, touch one of them."
            )
        self._trial = version, modified

    async def propose(self, version: Version) -> None:
        """It is served once every member has loaded it."""
        self._trial = None
        self._update(candidate=version, refusal=None)

    async def end_trial(self, was_fatal: bool) -> None:
        if was_fatal and self._trial:
            self._fatal.add(self._trial)
        self._trial = None
        if self.plan.serving:  # until then the reader is still sending the first models
            versions = filter(None, (*self.plan.serving, self.plan.candidate))
            self.files.keep_only({digest for version in versions for _, digest in version.files})

    async def set_errors(self, errors: Mapping[str, str]) -> None:
        self._update(errors=errors)

    # Any member's calls.

    async def read(self, digest: str, offset: int) -> bytes:
        return self.files.read(digest, offset)

    async def refuse(self, version: Version, cause: str) -> None:
        if self.plan.candidate == version:
            self._update(candidate=None, refusal=cause)

    def _update(self, **changes: object) -> None:
        plan = replace(self.plan, **changes)  # type: ignore[arg-type]
        if plan != self.plan:
            self.plan = plan
            self._on_change()
