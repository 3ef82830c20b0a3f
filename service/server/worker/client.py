"""A replica's end of a channel: it makes calls, and matches the answers to them."""

import itertools
import socket
import threading
from collections.abc import Callable
from concurrent.futures import Future
from typing import Any

from yoloserve.engines.errors import EngineError

from .channel import Channel
from .messages import Answer, Call, Method

OnAnswer = Callable[[Answer], None]


class WorkerLost(EngineError):
    """The worker has ended, or is frozen."""


class Client:
    def __init__(self, connection: socket.socket, end_worker: Callable[[], None]) -> None:
        """It calls `end_worker` if that is frozen."""
        self.failure: str | None = None  # why no more answers will come
        self._channel = Channel(connection)
        self._end_worker = end_worker
        self._numbers = itertools.count()
        self._unanswered: dict[int, OnAnswer] = {}
        self._receiver = threading.Thread(target=self._receive, name="answers", daemon=True)
        self._receiver.start()

    def call(self, method: Method, arguments: tuple[object, ...], on_answer: OnAnswer) -> int:
        """Returns at once, with the call's number."""
        number = next(self._numbers)
        self._unanswered[number] = on_answer
        if self.failure:  # looked at only now, so that `_receive` cannot have missed this call
            self._deliver(Answer(number, None, WorkerLost(self.failure)))
        else:
            self._channel.send(Call(number, method, arguments))
        return number

    def ask(self, method: Method, *arguments: object) -> Any:
        """Waits for the result."""
        answered = Future[Answer]()
        self.call(method, arguments, answered.set_result)
        answer = answered.result()
        if answer.error:
            raise answer.error
        return answer.result

    def cancel(self, number: int) -> bool:
        """Whether the call was still unanswered."""
        if self._unanswered.pop(number, None) is None:
            return False
        self._channel.send(Call(number, "cancel"))
        return True

    def close(self) -> None:
        self._channel.hang_up()
        self._receiver.join()

    def _receive(self) -> None:
        try:
            for answer in self._channel.receive():
                self._deliver(answer)
        except TimeoutError as error:
            self._fail(f"the GPU's worker process is frozen: {error}")
            self._end_worker()
        finally:
            self._fail("the GPU's worker process has ended; the server's log has the cause")

    def _fail(self, cause: str) -> None:
        self.failure = self.failure or cause
        for number in self._unanswered.copy():
            self._deliver(Answer(number, None, WorkerLost(self.failure)))

    def _deliver(self, answer: Answer) -> None:
        if on_answer := self._unanswered.pop(answer.number, None):
            on_answer(answer)
