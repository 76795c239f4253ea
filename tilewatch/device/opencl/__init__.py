"""The OpenCL runner. Only child processes load a driver, so that the caller survives its crashes."""
