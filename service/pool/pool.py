"""What a command sees of a pool. `machine.py` has one machine's, and `ray/pool.py` a cluster's."""

from collections.abc import Callable, Generator, Iterable, Iterator, Sequence
from dataclasses import dataclass, replace
from itertools import islice
from typing import Protocol, TypeVar

from yoloserve.engines.errors import EngineError
from yoloserve.engines.loaders.sources import load_model
from yoloserve.engines.model import Model

from ..pipeline.pipeline import Pipeline
from ..settings import Settings

Item = TypeVar("Item")
Result = TypeVar("Result")

# Gets a pipeline for each model, and some items. It, they and what it yields must pickle.
Work = Callable[[Sequence[Pipeline], Iterable[Item]], Generator[Result, None, None]]

CHUNK = 128  # pictures: enough that handing them out costs little, and few enough to share evenly


class Pool(Protocol):
    def load(self, settings: Settings, model: Model) -> None:
        """Prepare the model that the settings name. All are loaded before the first `map`."""

    def map(
        self, work: Work[Item, Result], items: Iterable[Item], chunk: int = CHUNK
    ) -> Generator[list[Result], None, None]:
        """What `work` yields, in the order of the items, in lists of what has arrived together.

        A call of `work` gets at least `chunk` items, if there are so many; 1 is for items that take
        long, as videos do. An exception of `work` is raised at its place among the results. After
        that, or an early end, close the pool.
        """

    def map_here(
        self, function: Callable[[Item], Result], items: Iterable[Item]
    ) -> Iterable[Result]:
        """As the built-in `map`, for what needs no model. It stays on this machine."""
        return map(function, items)

    def close(self) -> None: ...


@dataclass(frozen=True)
class ModelSource:
    """How another process opens the model that the command has."""

    settings: Settings
    digest: str
    labels: tuple[str, ...]

    @classmethod
    def of(cls, settings: Settings, model: Model) -> "ModelSource":
        return cls(settings, model.digest, model.labels)

    def open(self) -> Model:
        given = self.settings
        model = load_model(given.model[0], given.names, given.input_size, given.cfg, given.family)
        if model.digest != self.digest:
            raise EngineError(f"the files of {model.name} are not those that the command has read")
        return replace(model, labels=self.labels)


def chunks(items: Iterable[Item], size: int) -> Iterator[list[Item]]:
    rest = iter(items)
    return iter(lambda: list(islice(rest, size)), [])
