"""The ops that come with tilewatch. They are written as a team writes its own, and run as those do."""

from tilewatch.ops.blocks import block_matmul
from tilewatch.ops.fused import fused_conv, fused_matmul
from tilewatch.ops.int8 import int8_conv, int8_matmul
from tilewatch.ops.rows import rms_norm, softmax
from tilewatch.ops.transformer import attention, moe

__all__ = [
    "attention",
    "block_matmul",
    "fused_conv",
    "fused_matmul",
    "int8_conv",
    "int8_matmul",
    "moe",
    "rms_norm",
    "softmax",
]
