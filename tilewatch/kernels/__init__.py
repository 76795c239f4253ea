"""The bundled OpenCL kernels: from a layer and a config to their source, launches and weights."""
