// PoCL's CPU devices lack cl_khr_fp16. This gives them what ggml uses of it, through Clang's own f16 type.
#if defined(POCL_DEVICE_ADDRESS_BITS) && !defined(cl_khr_fp16)
#define half _Float16
typedef half half2 __attribute__((ext_vector_type(2)));
typedef half half4 __attribute__((ext_vector_type(4)));
#define CONVERT __builtin_convertvector
float __attribute__((overloadable)) convert_float(half x) { return x; }
float2 __attribute__((overloadable)) convert_float2(half2 x) { return CONVERT(x, float2); }
half2 convert_half2(float2 x) { return CONVERT(x, half2); }
half4 read_imageh(read_only image1d_buffer_t image, int at) { return CONVERT(read_imagef(image, at), half4); }
void write_imageh(write_only image1d_buffer_t image, int at, half4 x) { write_imagef(image, at, CONVERT(x, float4)); }
#endif
