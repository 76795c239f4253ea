"""What the name of an op or a GPU kernel tells of its products."""

import re
from enum import IntEnum, auto
from functools import lru_cache

from tilewatch.workloads.suites.torch_trace.ops import OPS


class Role(IntEnum):
    """From the outside in."""

    BACKWARD = auto()  # all within it is a gradient
    COMPILED = auto()  # this and the next two may multiply unseen
    CUSTOM = auto()
    GRAPH = auto()
    LABEL = auto()  # no op of PyTorch's, so the kernels that it launches are not either
    CALLER = auto()  # a product, unless another within it does the work
    WHOLE = auto()  # a product, of which those within it are only parts
    PLAIN = auto()  # no product
    TF32_KERNEL = auto()
    PRODUCT_KERNEL = auto()
    OTHER_KERNEL = auto()

    @property
    def multiplies(self) -> bool:
        return self in (Role.CALLER, Role.WHOLE)


PLAIN_OP = (Role.PLAIN, "")

# Older traces have only the node, such as AddmmBackward, without the engine's event around it.
_BACKWARD = re.compile(r"autograd::engine::evaluate_function|[\w:]+Backward\d*$")
_COMPILED = re.compile(
    r"Torch-Compiled Region|CompiledFunction|CompiledFxGraph|^(triton_|cpp_fused|LlgaPartition)"
)
# PyTorch's own, whose names can be trusted to tell of a product.
_OWN = re.compile(r"(aten|prims?|_?quantized|sparse|mkl|mkldnn\w*|onednn|_?c10d\w*|profiler|torch\b.*)::")
_PRODUCT = re.compile(r"mm(_|$)|matmul|linear|conv(?!e)|attention|rnn|lstm|gru|transformer")
_NO_PRODUCT = re.compile(r"upsample|pack(_|$)(?!mm)|reorder|flatten_weight|_fused_\w+_cell")
_OF_OTHER_TYPES = re.compile(r"sparse|quant|scaled\w*_mm|_weight_int")


@lru_cache(maxsize=4096)
def op_named(name: str) -> tuple[Role, str]:
    if name in OPS:
        return Role.WHOLE if OPS[name].is_whole else Role.CALLER, name
    if _BACKWARD.match(name):
        return Role.BACKWARD, ""
    if _COMPILED.search(name):
        return Role.COMPILED, "compiled regions"
    if not _OWN.match(name):
        # Without a namespace it is only a label, or an autograd function.
        return (Role.CUSTOM, name) if "::" in name else (Role.LABEL, "")
    if not _PRODUCT.search(name) or _NO_PRODUCT.search(name):
        return PLAIN_OP
    return Role.WHOLE if _OF_OTHER_TYPES.search(name) else Role.CALLER, name


@lru_cache(maxsize=4096)
def kernel_named(name: str) -> tuple[Role, str]:
    if re.search(r"at::native|[nr]ccl", name):
        return PLAIN_OP
    short = re.split(r"[<(]", name.removeprefix("void ").replace("(anonymous namespace)::", ""))[0][:60]
    # CUTLASS names a kernel after its instruction, and this one takes f32 only as tf32.
    if re.search(r"tf32|tensorop_s1688", name):
        return Role.TF32_KERNEL, short
    return Role.PRODUCT_KERNEL if re.search(r"(?i)gem[mv]|Cijk_|nvjet", name) else Role.OTHER_KERNEL, short
