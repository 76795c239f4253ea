"""Lets stock asv measure with tilewatch's kernels and timer, and share its records."""

from tilewatch.model.system import require_posix

require_posix()
