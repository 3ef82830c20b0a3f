"""Joins 1 x 1 convolutions to the convolution before them.

The early layers of a network are bound by memory: they have few filters and many pixels. In a chain
a result is used while it is still in registers, and is often never stored at all.
"""

from dataclasses import replace

import numpy as np

from .steps import Chain, Convolution, Plan, Step

MOST_FILTERS = 128  # a block holds all of a link's filters, and has registers for no more
MOST_LINKS = 4


def join_chains(plan: Plan) -> Plan:
    steps: list[Step] = []
    for step in plan.steps:
        last = steps[-1] if steps else None
        if isinstance(step, Chain) and isinstance(last, Chain):
            (convolution,) = step.links
            if link := _as_link(convolution, last):
                steps[-1] = Chain([*last.links, link])
                continue
        steps.append(step)

    read = [*plan.outputs, *(source for step in steps for source in step.reads())]
    for step in steps:
        if isinstance(step, Chain):
            for link in step.links:
                link.is_stored = any(link.output.overlaps(source) for source in read)
    return replace(plan, steps=steps)


def _as_link(convolution: Convolution, chain: Chain) -> Convolution | None:
    """The convolution in the form in which it can end the chain, if there is one."""
    widest = max(convolution.output.channels, chain.output.channels)
    if widest > MOST_FILTERS or len(chain.links) == MOST_LINKS:
        return None
    if not convolution.is_pointwise or convolution.shortcut:
        return None
    if convolution.source.is_int8 != chain.output.is_int8:
        return None
    results = [link.output for link in chain.links]
    if convolution.source in results:
        return convolution
    if (whole := convolution.source.parent) and whole in results:  # it reads half of a split
        before = convolution.source.offset
        after = whole.channels - before - convolution.source.channels
        padded = np.pad(convolution.kernel, [(0, 0), (before, after), (0, 0), (0, 0)])
        return replace(convolution, source=whole, kernel=padded)
    # A route of one of the chain's results and an older map.
    own = [part for part in convolution.source.parts if part in results]
    older = [part for part in convolution.source.parts if part not in results]
    if len(own) != 1 or len(older) != 1 or older[0].channels > MOST_FILTERS:
        return None
    if any(older[0].overlaps(result) for result in results):
        return None
    (source,), (joined,), kernel = own, older, convolution.kernel
    return replace(
        convolution,
        source=source,
        kernel=kernel[:, source.offset : source.offset + source.channels],
        joined=joined,
        joined_kernel=kernel[:, joined.offset : joined.offset + joined.channels],
    )
