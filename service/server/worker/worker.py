"""The worker as a member of its server."""

from ...pipeline.scheduler import check_durations
from ..member import Member
from .listener import Listener


class Worker:
    def __init__(self, member: Member) -> None:
        self._member = member
        self._listener = Listener(member.models.loaded, member.models.users)
        member.address = self._listener.address

    async def run(self) -> None:
        self._listener.start()
        try:
            await self._member.start()
            await self._member.run_until_stopped(self._check_decoders)
        finally:
            self._listener.close()
            await self._member.close()

    def _check_decoders(self) -> None:
        check_durations(self._listener.decoding_since, self._member.settings.hang_seconds)
