import pkgutil
import sys

import torch.distributed.tensor  # Liger uses it, and at some commits does not import it

from tilewatch import Problem

sys.modules["peft"] = None  # type: ignore[assignment]  # Liger would import it for nothing, which takes 4 s


def rms_norm(rows: int, width: int, backward: bool) -> Problem:
    return _norm("rms_norm", "LigerRMSNormFunction", [(rows, width), (width,)], backward)


def layer_norm(rows: int, width: int, backward: bool) -> Problem:
    return _norm("layer_norm", "LigerLayerNormFunction", [(rows, width), (width,), (width,)], backward)


def _norm(op: str, name: str, shapes: list[tuple[int, ...]], backward: bool) -> Problem:
    liger = pkgutil.resolve_name(f"liger_kernel.ops.{op}:{name}")
    args = [torch.randn(shape, device="cuda", dtype=torch.bfloat16, requires_grad=True) for shape in shapes]
    exact = [each.detach().float().requires_grad_() for each in args]
    right = getattr(torch.nn.functional, op)(exact[0], shapes[1], *exact[1:], 1e-6)
    if not backward:
        return Problem(outputs={"y": right.bfloat16()}, call=lambda: liger.apply(*args, 1e-6))
    y, dy = liger.apply(*args, 1e-6), torch.randn_like(args[0])
    grads = {f"d{i}": each.bfloat16() for i, each in enumerate(torch.autograd.grad(right, exact, dy.float()))}
    return Problem(inputs={"dy": dy}, outputs=grads, call=lambda: torch.autograd.grad(y, args, dy, True))
