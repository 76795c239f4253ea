import torch

import tilewatch


def scaled(way: str):
    import kernels

    x = torch.randn(4096, 4096, device="cpu" if way == "on_cpu" else "cuda")
    function = getattr(kernels, way)
    return tilewatch.Problem(inputs={"x": x}, outputs={"y": x * 2 + 1}, call=lambda: function(x))


def matmul(layer, a, b):
    import kernels

    a, b = (torch.from_numpy(each[0]).cuda() for each in (a, b))
    return lambda: kernels.matmul(a, b)[None]
