import torch
import torch.distributed.tensor  # Liger uses it, and at some commits does not import it

from tilewatch import Problem


def rms_norm(rows: int, width: int, backward: bool) -> Problem:
    from liger_kernel.ops.rms_norm import LigerRMSNormFunction

    return _norm(LigerRMSNormFunction, "rms_norm", [(rows, width), (width,)], backward)


def layer_norm(rows: int, width: int, backward: bool) -> Problem:
    from liger_kernel.ops.layer_norm import LigerLayerNormFunction

    return _norm(LigerLayerNormFunction, "layer_norm", [(rows, width), (width,), (width,)], backward)


def _norm(liger: torch.autograd.Function, op: str, shapes: list[tuple[int, ...]], backward: bool) -> Problem:
    args = [torch.randn(shape, device="cuda", dtype=torch.bfloat16, requires_grad=True) for shape in shapes]
    exact = [each.detach().float().requires_grad_() for each in args]
    right = getattr(torch.nn.functional, op)(exact[0], shapes[1], *exact[1:], 1e-6)
    if not backward:
        return Problem(outputs={"y": right.bfloat16()}, call=lambda: liger.apply(*args, 1e-6))
    y, dy = liger.apply(*args, 1e-6), torch.randn_like(args[0])
    grads = {f"d{i}": each.bfloat16() for i, each in enumerate(torch.autograd.grad(right, exact, dy.float()))}
    return Problem(inputs={"dy": dy}, outputs=grads, call=lambda: torch.autograd.grad(y, args, dy, True))
