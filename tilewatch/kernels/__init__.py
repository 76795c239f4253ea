"""Layer + config -> OpenCL source and grid, and the NumPy references that check it."""
