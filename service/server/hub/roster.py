"""Which cameras there are: those that are listed, with the edits that PUT and DELETE have made."""

import asyncio
import logging
import time
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from typing import Any

from ...errors import BadOption, NotFound, TooLarge, Unavailable
from ...imaging import tiling
from ...store import spool
from ...store.database import StoreAway
from ...store.store import Store
from ...video.cameras.config import CameraConfig, check_against_models
from ...video.cameras.edits import Edit, requested_edit, summary
from ..condition import wait_at_most
from .history import History
from .launch import Launch
from .messages import ListedCameras, RosterState

log = logging.getLogger(__name__)

MAX_CAMERAS = 1024
POLL_SECONDS = 1.0  # another cluster may share the store
RELISTED = (
    "camera %s takes up its listed settings, as they have changed. Any privacy mask that a PUT has "
    "drawn stays until a PUT removes it"
)
UNREAD = (
    "cameras start without their changes by PUT and DELETE, and show no picture, as those may "
    "have privacy masks: %s"
)


class Roster:
    """Use it on the hub's loop. It calls `on_change` whenever `state` is another."""

    def __init__(
        self, history: History, is_settled: Callable[[], bool], on_change: Callable[[], None]
    ) -> None:
        """Until `is_settled`, members may still bring a restarted hub a newer state."""
        self.state = RosterState()
        self._history, self._is_settled, self._on_change = history, is_settled, on_change
        self._has_news = asyncio.Event()
        self._renewals = 0
        self._spooled: object = None  # the unsaved changes that the spool has
        self._reviewed: object = None  # the listed cameras that the edits were last held against
        self._made: dict[str, tuple[object, CameraConfig | None]] = {}  # each with its sources

    @property
    def is_ready(self) -> bool:
        return self.state.is_known and self._is_settled()

    def restore(self, state: RosterState) -> None:
        """From a member, after the hub's restart."""
        self.state = max(self.state, state, key=lambda one: one.number)

    def listed(self, launch: Launch) -> Mapping[str, CameraConfig]:
        listing = self.state.listings.get(launch.number)
        return listing.cameras if listing else launch.cameras

    def cameras(self, launch: Launch) -> dict[str, CameraConfig]:
        listed, edits = self.listed(launch), self.state.edits
        cameras: dict[str, CameraConfig | None] = dict(listed)
        before, self._made = self._made, {}
        for name, edit in sorted(edits.items()):
            sources = edit, listed.get(name), launch.number
            made_from, config = before.get(name, (None, None))
            cameras[name] = config if made_from == sources else _edited(name, *sources[:2], launch)
            self._made[name] = sources, cameras[name]
        known = {name: config for name, config in cameras.items() if config}
        for name in () if self.state.has_been_read else known.keys() - edits.keys():
            known[name] = replace(known[name], may_lack_masks=True)
        return known

    def set_listed(
        self, launch: Launch, cameras: Mapping[str, CameraConfig] | None, error: str | None
    ) -> None:
        """With --watch: what the file now lists, or else why it is refused."""
        listing = ListedCameras(self.listed(launch) if cameras is None else cameras, error)
        listings = {n: one for n, one in self.state.listings.items() if n > launch.number}
        if listing != self.state.listings.get(launch.number, ListedCameras(launch.cameras)):
            self._update(listings=listings | {launch.number: listing})

    def put(self, launch: Launch, name: str, body: object, size: tuple[int, int] | None) -> bool:
        """Returns whether the camera is new. `size` is that of its picture."""
        cameras, listed = self.cameras(launch), self.listed(launch).get(name)
        current, earlier = cameras.get(name), self.state.edits.get(name)
        if current and current.may_lack_masks and not self.state.has_been_read:
            raise Unavailable(
                f"the store has been away since the server started, and may have lines and privacy "
                f"masks of camera {name} that this would replace unseen. Try again once it is back"
            )
        if not current and len(cameras) >= MAX_CAMERAS:
            raise TooLarge(f"the server has {len(cameras):,} cameras; the limit is {MAX_CAMERAS:,}")
        earlier = earlier and earlier.after(listed)
        edit = requested_edit(name, body, current, earlier, listed, launch.settings)
        config = edit.camera(name, listed, launch.settings)
        assert config
        check_against_models([config], launch.rollout.plan.labels)
        if size and current and current.source == config.source:
            tiling.windows(*size, config.options.query_for_all_classes())  # checks their number
            edit = edit.drawn_on(size)
        edit.require_size()
        self._edit({name: edit})
        log.info("camera %s is %s by a request", name, "changed" if current else "added")
        return not current

    def delete(self, launch: Launch, name: str) -> None:
        if name not in self.cameras(launch):
            raise NotFound(f"there is no camera {name[:100]!r}; GET /cameras lists them")
        listed = summary(self.listed(launch).get(name))
        self._edit({name: Edit(None, None, listed) if listed else None})
        log.info("camera %s is removed by a request", name)

    def review(self, launch: Launch) -> None:
        """Forget what has been overruled, or it would return if the file were changed back.

        Only once for each listing: another cluster's edits may be for a newer one than ours.
        """
        listed = self.listed(launch)
        if listed is self._reviewed or not (self.state.has_been_read and self._is_settled()):
            return
        is_first, self._reviewed, edits = self._reviewed is None, listed, self.state.edits
        left = {name: edit.after(listed.get(name)) for name, edit in edits.items()}
        changes = {name: edit for name, edit in left.items() if edit != edits[name]}
        for name in left.keys() & listed.keys():
            if name in changes:
                log.info(RELISTED, name)
            elif is_first:
                log.info("camera %s stays as a PUT or DELETE has left it, and not as listed", name)
        if changes:
            self._edit(changes)

    async def run(self) -> None:
        """Keeps the store and the edits the same."""
        writer = await self._history.started()
        while not self._is_settled():
            await self._history.next_step()
        if writer.spool_file and not self.state.is_known:
            rows = spool.load_changes(writer.spool_file)
            self._edit({name: row and Edit(**row) for name, row in rows.items()})
        while True:
            self._has_news.clear()
            try:
                await self._save()
                await self._load()
            except StoreAway as error:
                self._spool()
                if not self.state.is_known:
                    log.error(UNREAD, error)
                    self._update(is_known=True)
            await wait_at_most(self._has_news, POLL_SECONDS)

    async def _save(self) -> None:
        if saved := self.state.unsaved:
            await self._history.save_camera_settings(_rows(saved))
            unsaved = self.state.unsaved.items()
            newer = {n: edit for n, edit in unsaved if n not in saved or saved[n] is not edit}
            self._update(unsaved=newer)
            self._spool()

    def _spool(self) -> None:
        """So that the changes which the store has yet to take outlast a stop."""
        unsaved, writer = self.state.unsaved, self._history.writer
        if writer and writer.spool_file and unsaved is not self._spooled:
            spool.save_changes(writer.spool_file, _rows(unsaved))
            self._spooled = unsaved

    async def _load(self) -> None:
        rows = await self._history.read(Store.camera_settings)
        assert self._history.writer
        if (renewals := self._history.writer.store.database.renewals) != self._renewals:
            self._renewals = renewals  # the file was removed, which is to undo no change in force
            self._update(unsaved={**self.state.edits, **self.state.unsaved})
        edits = _with({name: Edit(**row) for name, row in rows.items()}, self.state.unsaved)
        if edits != self.state.edits or not self.state.has_been_read:
            self._update(edits=edits, is_known=True, has_been_read=True)

    def _edit(self, changes: Mapping[str, Edit | None]) -> None:
        self._has_news.set()
        unsaved = {**self.state.unsaved, **changes}
        self._update(edits=_with(self.state.edits, changes), unsaved=unsaved)
        if self._history.state.error:
            self._spool()

    def _update(self, **changes: Any) -> None:
        number = max(self.state.number + 1, time.time_ns())
        self.state = replace(self.state, number=number, **changes)
        self._on_change()


def _rows(changes: Mapping[str, Edit | None]) -> dict[str, Any]:
    return {name: edit and asdict(edit) for name, edit in changes.items()}


def _with(edits: Mapping[str, Edit], changes: Mapping[str, Edit | None]) -> dict[str, Edit]:
    return {name: edit for name, edit in {**edits, **changes}.items() if edit}


def _edited(
    name: str, edit: Edit, listed: CameraConfig | None, launch: Launch
) -> CameraConfig | None:
    try:
        left = edit.after(listed)
        return left.camera(name, listed, launch.settings) if left else listed
    except BadOption as error:  # a later version wrote it, or with the file's it has too many masks
        log.error("the stored change of camera %s is not used: %s", name, error)
        if listed and "privacy_masks" in (edit.settings or {}):
            log.error("camera %s shows no picture until a PUT sets its privacy masks again", name)
            return replace(listed, may_lack_masks=True)
        return listed
