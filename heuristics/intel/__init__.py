"""The lane order of the Intel Graphics Compiler (github.com/intel/intel-graphics-compiler)."""
