"""Turns a network into steps, one for each kernel launch, and gives their maps a place."""

from ....errors import UnsupportedModel
from ....graph.tuning import chain_pools
from ....model import Model
from .chains import join_chains
from .lowering import lower
from .steps import Plan


def plan_model(model: Model) -> Plan:
    """Raises UnsupportedModel, and says why, for a model that the kernels cannot run."""
    plan = lower(chain_pools(model.network()), is_int8=model.int8 is not None)
    if not model.output.heads:
        raise UnsupportedModel("the fused backend needs [yolo] layers, which this file lacks")
    return join_chains(plan)
