"""The sums of a convolution, for the float op and the int8 one."""

import numpy as np
from numpy.lib.stride_tricks import sliding_window_view

from tilewatch.ops.values import Array


def convolve(x: Array, w: Array, stride: int, dilation: int, pads: tuple[int, int, int, int]) -> Array:
    """x is NHWC, w is (filters, height, width, channels of a group); pads are top, bottom, left, right."""
    filters, filter_height, filter_width, group_channels = w.shape
    groups = x.shape[3] // group_channels
    padded = np.pad(x, [(0, 0), pads[:2], pads[2:], (0, 0)])
    span = ((filter_height - 1) * dilation + 1, (filter_width - 1) * dilation + 1)
    if span[0] > padded.shape[1] or span[1] > padded.shape[2]:
        raise ValueError(
            f"the filter spans {span[0]}x{span[1]}, more than the padded input's "
            f"{padded.shape[1]}x{padded.shape[2]}; enlarge the input or its padding"
        )
    windows = sliding_window_view(padded, span, (1, 2))[:, ::stride, ::stride, :, ::dilation, ::dilation]
    sums = np.zeros((*windows.shape[:3], filters), x.dtype)
    for row, column in np.ndindex(filter_height, filter_width):
        pixels = windows[..., row, column].reshape(-1, groups, group_channels)
        tap = w[:, row, column].reshape(groups, -1, group_channels)
        sums += np.einsum("pgc,gfc->pgf", pixels, tap, optimize=True).reshape(sums.shape)
    return sums
