"""Turns a network into steps, one for each kernel launch, and gives their maps a place."""

from dataclasses import replace

from ....errors import UnsupportedModel
from ....graph.outputs import DecodedBoxes, DistanceHeads, OffsetHeads
from ....graph.tuning import chain_pools
from ....model import Model
from . import operators
from .attention import with_attention
from .chains import join_chains
from .foreign import tightened
from .lowering import lower
from .steps import Decode, HeadMaps, Plan


def plan_model(model: Model) -> Plan:
    """Raises UnsupportedModel, and says why, for a model that the kernels cannot run."""
    is_foreign = model.family != "darknet"  # a cfg's layers fuse well as they stand
    if is_foreign and (model.fixed_batch or 1) > 1:
        raise UnsupportedModel("the fused backend needs a graph that can take a single picture")
    network = with_attention(chain_pools(model.network()))
    operators.require_known_operators(network, is_int8=model.int8 is not None)
    if isinstance(model.output, DecodedBoxes):
        raise UnsupportedModel("the fused backend decodes raw heads, and found none in this file")
    network = operators.with_rounding(operators.with_swish(network))
    plan = join_chains(lower(tightened(network) if is_foreign else network))
    if isinstance(model.output, DistanceHeads | OffsetHeads):
        return replace(plan, steps=[*plan.steps, _decoding(model.output, plan)])
    return plan


def _decoding(output: DistanceHeads | OffsetHeads, plan: Plan) -> Decode:
    maps = dict(zip(output.tensors, plan.outputs, strict=True))
    levels = [
        HeadMaps(maps[level.boxes], maps[level.classes], maps.get(level.objectness or ""))
        for level in output.levels
    ]
    return Decode(levels, output.kind)
