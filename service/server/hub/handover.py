"""Lets a camera go to a host once this server holds its lease and has read its totals.

While the store is away, cameras are read without either. When it is back and has caught up,
their hosts are replaced, so that the totals are the whole ones again.
"""

import asyncio
from contextlib import suppress

from ...store.database import StoreAway
from ...store.records import Summary
from ...store.store import Store
from ...store.writer import Writer
from .controller import Controller
from .history import History

AWAY_SECONDS = 1  # that a camera waits for a store that is known to be failing
MOST_BEHIND = 5000  # records, about a second's work, that wait for a store which has caught up


class Handover:
    def __init__(self, history: History, controller: Controller) -> None:
        self._history, self._controller = history, controller
        self._cameras, self._supervisor = controller.cameras, controller.supervisor

    async def run(self) -> None:
        shown_in = None  # the round in which the totals of others' cameras were last read
        while True:
            writer = await self._history.next_step()
            has_changed = self._follow_leases(writer)
            has_changed |= await self._read_totals(writer)
            if self._cameras.elsewhere and shown_in != self._supervisor.round:
                shown_in = self._supervisor.round
                await self._show_others_totals()
            if has_changed:
                self._controller.reconcile()

    def _follow_leases(self, writer: Writer) -> bool:
        cameras, leases, has_changed = self._cameras, writer.leases, False
        if leases.is_decided:
            has_changed = cameras.set_elsewhere(leases.elsewhere)
        # A host that is replaced sooner loses what it still holds, and its cameras wait meanwhile.
        has_caught_up = not writer.error and self._history.state.waiting <= MOST_BEHIND
        is_back = has_caught_up and self._controller.roster.state.has_been_read
        for name in leases.held & cameras.configs.keys() if is_back else ():
            if (state := cameras.states[name]).totals != "missed":
                continue
            if not state.host:
                state.totals = "unread"
            elif (host := self._supervisor.processes.get(state.host)) and not host.is_retiring:
                host.is_retiring = has_changed = True
        return has_changed

    async def _read_totals(self, writer: Writer) -> bool:
        cameras = self._cameras
        unread = {name for name in cameras.configs if cameras.states[name].totals == "unread"}
        names = (unread if writer.error else unread & writer.leases.held) - cameras.elsewhere
        summaries: dict[str, Summary] = {}
        is_whole = False
        if names:
            mark = writer.mark()  # their last host's records are before it
            while not (writer.has_stored(mark) or writer.error):
                await self._history.next_step()
            is_stored = writer.has_stored(mark) and names <= writer.leases.held
            with suppress(StoreAway, TimeoutError):
                # A full store can still be read, and its totals are nearer the truth than 0.
                async with asyncio.timeout(AWAY_SECONDS if writer.error else None):
                    summaries = await self._history.read(Store.summaries, names)
                is_whole = is_stored
        exits = [writer.closing_exits.popleft() for _ in range(len(writer.closing_exits))]
        cameras.publish(exits)
        for name in names & cameras.configs.keys():
            state = cameras.states[name]
            state.totals = "read" if is_whole else "missed"
            if name in summaries and (is_whole or not state.status.counts):
                cameras.restore_totals(name, summaries[name])
        return bool(names or exits)

    async def _show_others_totals(self) -> None:
        cameras = self._cameras
        with suppress(StoreAway):
            summaries = await self._history.read(Store.summaries, cameras.elsewhere)
            for name in summaries.keys() & cameras.configs.keys():
                if not cameras.states[name].host:
                    cameras.restore_totals(name, summaries[name])
