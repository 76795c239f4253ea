"""The layer of ONNX Runtime's mixtures of experts."""

from math import gcd, prod

from tilewatch.workloads.model_layers import NoLayer
from tilewatch.workloads.onnx.dense import Layers, float_type, refuse_empty
from tilewatch.workloads.onnx.differences import OTHER_BITS, OTHER_BLOCKS, beyond_the_product
from tilewatch.workloads.onnx.node import Node
from tilewatch.workloads.shipped import shipped_layer


def mixture(node: Node) -> Layers:
    given, is_quantised = node.attributes, node.op == "QMoE"
    first, down, third = (2, 5, 8) if is_quantised else (2, 4, 6)
    refuse_empty(node.shape(0), node.shape(first), node.shape(down))
    tokens, width = prod(node.shape(0)[:-1]), node.shape(0)[-1]
    usual_bits = given.get("expert_weight_bits", 4) if is_quantised else 8
    bits = [given.get(f"fc{number}_expert_weight_bits", usual_bits) for number in (1, 2, 3)]
    # By the number of weights, since releases of ONNX Runtime order the two axes differently.
    first_width, expert_width = (
        prod(node.shape(position)[1:]) * 8 // each // width
        for position, each in zip((first, down), bits, strict=False)
    )
    matrices = first_width // expert_width + 1 + node.has(third)
    top_k, experts = given.get("k", 1), node.shape(first)[0]
    if not 1 <= top_k <= experts:
        raise ValueError("its attributes are malformed")
    macs = matrices * tokens * top_k * width * expert_width
    if matrices != 3:
        raise NoLayer("no kernel for experts without a gate", macs)

    fields = {"tokens": tokens, "width": width, "expert_width": expert_width, "top_k": top_k}
    fields |= {"experts": experts, "dtype": float_type(node.tensor(0), macs)}
    differs = beyond_the_product(node) + ["its activation is timed as plain SwiGLU"] * (not _is_swiglu(node))
    if is_quantised:
        # Without blocks, a row has one scale.
        blocks = {given.get("block_size", 0) or length for length in (width, expert_width)}
        fields |= {"bits": 4 if max(bits) <= 4 else 8, "block": gcd(*blocks, width, expert_width)}
        differs += [OTHER_BITS] * ({*bits} != {fields["bits"]}) + [OTHER_BLOCKS] * (
            blocks != {fields["block"]}
        )
    return {"": shipped_layer("moe", {}, **fields).differing(*differs)}


def _is_swiglu(node: Node) -> bool:
    given = node.attributes
    return (
        given.get("activation_type") in (b"silu", b"swiglu")
        and (given.get("activation_alpha", 1), given.get("activation_beta", 0)) == (1, 0)
        and given.get("swiglu_limit", float("inf")) == float("inf")
    )
