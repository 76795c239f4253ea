import torch

import tilewatch


def scaled(way: str):
    import kernels

    x = torch.randn(4096, 4096, device="cuda")
    function = getattr(kernels, way)
    return tilewatch.Problem(inputs={"x": x}, outputs={"y": x * 2 + 1}, call=lambda: function(x))


def on_cpu():
    x = torch.randn(256, 256)
    return tilewatch.Problem(outputs={"y": x + x}, call=lambda: x * 2)


def matmul(layer, a, b):
    import kernels

    a, b = (torch.from_numpy(each[0]).cuda() for each in (a, b))
    return lambda: kernels.matmul(a, b)[None]
