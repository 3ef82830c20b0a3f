"""Keeps a thread running for each receiver of the settings, and wakes them when there is news."""

import asyncio
import logging

from prometheus_client import Metric
from prometheus_client.core import CounterMetricFamily, GaugeMetricFamily

from ...settings import Settings
from ...store.writer import Writer
from ..hub.cameras import Cameras
from ..hub.history import History
from .addresses import broker, signing_key, webhooks
from .mqtt import KnownCamera, Mqtt
from .sender import Sender
from .webhook import Webhook

log = logging.getLogger(__name__)

STOP_SECONDS = 2


class Senders:
    """Use it on the hub's loop."""

    def __init__(self, history: History, cameras: Cameras) -> None:
        self._history, self._cameras = history, cameras
        self._settings: Settings | None = None
        self._senders: list[Sender] = []

    def configure(self, settings: Settings) -> None:
        self._settings = settings

    async def run(self) -> None:
        started_with = None
        while True:
            writer = await self._history.next_step()
            if self._settings is not started_with:
                await self._stop()
                if started_with := self._settings:
                    self._start(started_with, writer)
            self._wake()

    async def close(self) -> None:
        """Call it once the cameras have stopped, so that their last events go out too."""
        if self._senders:
            await self._history.wait_for(lambda: not self._history.state.waiting, STOP_SECONDS)
            self._wake()
        self._settings = None
        await self._stop()

    def families(self) -> list[Metric]:
        labels = ["receiver"]
        up = GaugeMetricFamily(
            "yoloserve_receiver_up", "0 while its last attempt has failed.", labels=labels
        )
        waiting = GaugeMetricFamily(
            "yoloserve_receiver_waiting", "Events that it has yet to get.", labels=labels
        )
        deliveries = CounterMetricFamily(
            "yoloserve_deliveries",
            "Events that were sent or given up, and attempts that failed.",
            labels=[*labels, "result"],
        )
        for one in self._senders:
            up.add_metric([one.name], int(one.error is None))
            waiting.add_metric([one.name], one.waiting)
            results = {"sent": one.sent, "failed": one.failed, "given_up": one.given_up}
            for result, count in results.items():
                deliveries.add_metric([one.name, result], count)
        return [up, waiting, deliveries] if self._senders else []

    def _start(self, settings: Settings, writer: Writer) -> None:
        key = signing_key(settings)
        self._senders = [
            Webhook(f"webhook-{number}", address, writer, key)
            for number, address in enumerate(webhooks(settings), 1)
        ]
        if self._senders and not key:
            log.warning("webhooks are not signed, as there is no --webhook-secret")
        if address := broker(settings):
            self._senders.append(Mqtt("mqtt", address, writer))
        self._history.want("senders", [one.lease for one in self._senders])
        for one in self._senders:
            one.start()

    async def _stop(self) -> None:
        stopping, self._senders = self._senders, []
        for one in stopping:
            one.stop(STOP_SECONDS)
        for one in stopping:
            await asyncio.to_thread(one.join)

    def _wake(self) -> None:
        for one in self._senders:
            if isinstance(one, Mqtt) and self._cameras.are_all_known:
                one.cameras = list(map(self._known, self._cameras.configs))
            one.wake()

    def _known(self, name: str) -> KnownCamera:
        config, state = self._cameras.configs[name], self._cameras.states[name]
        return KnownCamera(config, state.status if state.totals == "read" else None)
