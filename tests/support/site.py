"""A server's hub and members in this process, on one event loop, with no Ray."""

import asyncio
import itertools
import pickle
import threading
from contextlib import contextmanager, suppress

from yoloserve.service.errors import Unavailable
from yoloserve.service.server.cameras.host import CameraHost
from yoloserve.service.server.causes import cause_of
from yoloserve.service.server.hub.hub import Hub
from yoloserve.service.server.hub.messages import HUB, GpuId, Identity
from yoloserve.service.server.member import Member
from yoloserve.service.server.replica import Replica
from yoloserve.service.server.worker.worker import Worker
from yoloserve.service.settings import Settings

GPU = GpuId("here", "0")


class Site:
    """It is the hub's `Cluster`. Calls are pickled both ways, as Ray's are."""

    def __init__(self, folder):
        self.ended = []  # the names of workers and hosts, in order
        self.folder = folder
        self.loop = asyncio.new_event_loop()
        self.members, self.hosts = {}, {}  # by name
        self.dead = set()  # members whose calls get no answer
        self._tasks, self._calls, self._numbers = {}, set(), itertools.count()
        self._hub_task = None
        self._thread = threading.Thread(target=self.loop.run_forever, daemon=True)
        self._thread.start()
        self.restart_hub()

    def start_task(self, work):
        return asyncio.run_coroutine_threadsafe(work, self.loop)

    def run(self, work):
        return self.start_task(work).result(120)

    def ask(self, method, *arguments):
        return self.run(self._call("test", HUB, method, *arguments))

    def restart_hub(self):
        async def restart():
            if self._hub_task:
                for task in asyncio.all_tasks():
                    if task in self._calls or "Supervisor" in task.get_coro().__qualname__:
                        task.cancel()
                self._hub_task.cancel()
                await self.hub.senders.close()
                if writer := self.hub.history.writer:
                    writer.store.database.close()  # so what waits in this hub is lost with it
                await self.hub.history.close()
                await self.hub.controller.checkpoint.flush()
            self.hub = Hub(self.folder / "hub", self)
            self._hub_task = asyncio.create_task(self.hub.run())

        self.run(restart())

    def replica(self, *models, launch=1, **options):
        """Returns once it serves. With a `backend` other than the CPU it uses a worker."""
        defaults = {"backend": "cpu", "store": str(self.folder / "store.db")}
        settings = Settings.given(model=list(map(str, models)), **defaults | options)

        async def start():
            name = f"replica-{next(self._numbers)}"
            gpu = None if settings.backend == "cpu" else GPU
            member = self._member(Identity(name, "replica", launch, gpu), settings)
            try:
                await member.start()
            except Exception:
                await member.close()
                raise
            replica = Replica(member)
            self._tasks[name] = asyncio.create_task(replica.cameras.run(lambda: False))
            return replica

        return self.run(start())

    def named(self, role):
        alive = (one for name, one in self.members.items() if name not in self.dead)
        return [one for one in alive if one.identity.role == role]

    def end(self, member):
        """As if its process were killed: it tells nobody."""
        self.run(self.kill(member.identity.name))

    @contextmanager
    def cut_off(self, member):
        """Its calls wait meanwhile."""
        self.dead.add(member.identity.name)
        yield
        self.dead.remove(member.identity.name)

    def close(self):
        async def close():
            self._hub_task.cancel()
            await self.hub.stop(rounds=3)
            for name in list(self.members):
                await self.kill(name)

        self.run(close())
        for member in self.members.values():
            for pipeline in member.models.loaded().values():
                pipeline.close()

        async def cancel_all():
            for task in asyncio.all_tasks() - {asyncio.current_task()}:
                task.cancel()
            await asyncio.sleep(0.01)

        self.run(cancel_all())
        self.loop.call_soon_threadsafe(self.loop.stop)

    def _member(self, identity, settings):
        async def call(*arguments):
            return await self._call(identity.name, *arguments)

        self.members[identity.name] = Member(identity, settings, call, lambda: self.folder)
        return self.members[identity.name]

    async def _call(self, caller, process, method, *arguments):
        if asyncio.get_running_loop() is not self.loop:  # a test client's
            call = self._call(caller, process, method, *arguments)
            return await asyncio.wrap_future(asyncio.run_coroutine_threadsafe(call, self.loop))
        while caller in self.dead:
            await asyncio.sleep(0.05)
        if process in self.dead:
            raise Unavailable("it is gone")
        while True:  # as Ray repeats a call to a hub that has restarted
            target = self.hub if process == HUB else self.hosts[process]
            task = asyncio.create_task(getattr(target, method)(*copied(arguments)))
            self._calls.add(task)
            task.add_done_callback(self._calls.discard)
            await asyncio.wait([task])
            if not task.cancelled():
                return copied(task.result())

    # For the hub.

    async def start(self, name, process, settings):
        gpu = process.gpu or (None if settings.backend == "cpu" else GPU)
        member = self._member(Identity(name, process.role, process.launch, gpu), settings)
        if process.role == "host":
            self.hosts[name] = CameraHost(member)
        self._tasks[name] = asyncio.create_task((self.hosts.get(name) or Worker(member)).run())

    async def wait(self, name):
        task = self._tasks[name]
        await asyncio.wait([task])
        self.ended.append(name)
        return None if task.cancelled() or not task.exception() else cause_of(task.exception())

    async def kill(self, name):
        self.dead.add(name)
        self.members[name].models.stop()
        if task := self._tasks.get(name):
            task.cancel()
            with suppress(TimeoutError):  # its last words to the hub get no answer
                await asyncio.wait_for(asyncio.wait([task]), 0.2)
            task.cancel()

    async def is_deployed(self):
        return True


def copied(value):
    return pickle.loads(pickle.dumps(value))
