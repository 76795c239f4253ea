// The built-in functions that the kernels call. PoCL 3.0 otherwise reads a megabyte of declarations at
// each build, cached or not. The machine code is the same.
#define BUILT_IN __attribute__((overloadable))
#define CONSTANT_BUILT_IN BUILT_IN __attribute__((const))
#define CONVERSIONS(n)                                        \
    CONSTANT_BUILT_IN int##n convert_int##n(char##n);         \
    CONSTANT_BUILT_IN int##n convert_int##n(uchar##n);        \
    CONSTANT_BUILT_IN int##n convert_int##n(ushort##n);       \
    CONSTANT_BUILT_IN ushort##n convert_ushort##n(int##n);    \
    CONSTANT_BUILT_IN int##n convert_int##n(int##n);
CONVERSIONS() CONVERSIONS(2) CONVERSIONS(4) CONVERSIONS(8) CONVERSIONS(16)
CONSTANT_BUILT_IN size_t get_global_id(uint);
CONSTANT_BUILT_IN size_t get_group_id(uint);
CONSTANT_BUILT_IN size_t get_local_id(uint);
CONSTANT_BUILT_IN int min(int, int);
BUILT_IN __attribute__((convergent)) void barrier(cl_mem_fence_flags);
BUILT_IN __attribute__((pure)) float4 read_imagef(read_only image2d_t, sampler_t, int2);
#line 1
