"""Where the bundled kernels are built for another layer or config than the one that was given."""

from typing import Any

from tilewatch.kernels.config import Config
from tilewatch.workloads.dense.layer import DenseLayer


def as_computed(layer: DenseLayer) -> DenseLayer:
    """tf32 allows products to be rounded. These kernels do not round them, so to them it is f32."""
    return _with(layer, dtype="f32") if layer.dtype == "tf32" else layer


def packs_an_activation(layer: DenseLayer, config: Config) -> bool:
    return config.weight_layout == "packed" and not layer.has_weights


def as_built(layer: DenseLayer, config: Config) -> tuple[DenseLayer, Config]:
    """Nobody can pack an activation beforehand, so there `packed` runs as `plain`, and stays legal."""
    layer = as_computed(layer)
    if not packs_an_activation(layer, config):
        return layer, config
    # These read the operand in one order only. Its producer can write either.
    if config.intrinsic == "fma" or (config.intrinsic == "wgmma" and layer.dtype == "i8"):
        layer = _with(layer, transpose_b=config.intrinsic == "wgmma")
    # Only packing fills the reduction up to fours.
    int8_dot = config.int8_dot and layer.input_channels % 4 == 0
    return layer, config.replace(weight_layout="plain", int8_dot=int8_dot)


def _with(layer: DenseLayer, **fields: Any) -> DenseLayer:
    """Not `model_copy`, which would carry the cached key and features along."""
    return DenseLayer.model_construct(**layer.to_json() | fields)
