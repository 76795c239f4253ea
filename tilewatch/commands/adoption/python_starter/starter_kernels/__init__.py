"""Two kernels in NumPy, which stand where yours will."""
