"""Pairs tracks with boxes so that the pairs' gains add up to the most."""

import heapq
from collections.abc import Mapping


def assign(gains: Mapping[int, Mapping[int, float]]) -> dict[int, int]:
    """The row of each column that gets one. `gains[row][column]` is above 0 where they may pair.

    This is the Hungarian method by shortest augmenting paths. It looks only at the pairs that are
    given, so a row that has no rival for its best column takes one step.
    """
    owners: dict[int, int] = {}
    prices: dict[int, float] = {}
    for row, own in gains.items():
        best = max(own, key=own.__getitem__)
        if best in owners:
            _make_room(row, gains, owners, prices)
        else:
            owners[best] = row
    return {column: row for column, row in owners.items() if column >= 0}


def _make_room(
    start: int,
    gains: Mapping[int, Mapping[int, float]],
    owners: dict[int, int],
    prices: dict[int, float],
) -> None:
    """Give `start` a column by the chain of moves that loses least.

    Each row also has a column of its own, `~row`, which gains nothing and stands for no pair.
    """
    reached: dict[int, tuple[float, int]] = {}  # by column: the loss, and the column moved from
    queue: list[tuple[float, int, int]] = []
    row, loss, held = start, 0.0, 0.0
    column = nowhere = ~start
    while True:
        heapq.heappush(queue, (loss + held, ~row, column))
        for other, gain in gains[row].items():
            if other not in reached:
                heapq.heappush(queue, (loss + held - gain + prices.get(other, 0), other, column))
        loss, column, before = heapq.heappop(queue)
        while column in reached:
            loss, column, before = heapq.heappop(queue)
        reached[column] = loss, before
        if column not in owners:
            break
        row = owners[column]
        held = gains[row][column] - prices.get(column, 0)
    for other, (its_loss, _) in reached.items():
        prices[other] = prices.get(other, 0) + loss - its_loss
    while (before := reached[column][1]) != nowhere:
        owners[column], column = owners[before], before
    owners[column] = start
