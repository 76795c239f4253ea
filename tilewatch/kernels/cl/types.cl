// Element types and vectors of them.
//   stored: what memory holds. Under INT8_DOT, one of them is four channels.
//   number: what a thread multiplies and accumulates.
//   result: what `run_layer` writes.
// NVIDIA has half arithmetic but no built-in functions on halves, so NATIVE_HALF uses none.

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define SUFFIX_1
#define SUFFIX_2 2
#define SUFFIX_4 4
#define SUFFIX_8 8
#define SUFFIX_16 16
#define WIDE(name, width) JOIN(name, JOIN(SUFFIX_, width))
#define HELPER static inline __attribute__((always_inline))
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")
#define EMULATED_HALF (F16 && !NATIVE_HALF)

#if F32
#define STORED float
#define NUMBER float
#elif I8 && INT8_DOT
#define STORED int
#define NUMBER int
#elif I8
#define STORED char
#define NUMBER int
#elif NATIVE_HALF
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define STORED half
#define NUMBER half
#else
#define STORED ushort
#define NUMBER float
#endif

#if EMULATED_HALF
#define WIDEN(width, raw) WIDE(vload_half, width)(0, (const half *)&(raw))
#elif I8
#define WIDEN(width, raw) WIDE(convert_int, width)(raw)
#else
#define WIDEN(width, raw) (raw)
#endif

typedef STORED stored;
typedef NUMBER number;
typedef WIDE(STORED, VECTOR) stored_vector;
typedef WIDE(NUMBER, VECTOR) number_vector;
typedef union { stored_vector all; stored at[VECTOR]; } StoredLanes;
typedef union { number_vector all; number at[VECTOR]; } NumberLanes;

// A vector in global memory. Unless it is known to be aligned, a GPU moves it element by element.
#define IN_MEMORY(type, width, is_aligned, pointer)                                            \
    ((global struct __attribute__((packed, aligned(sizeof(type) * ((is_aligned) ? width : 1)))) { \
         WIDE(type, width) all;                                                                \
     } *)(pointer))->all

HELPER number_vector widen(stored_vector raw) { return WIDEN(VECTOR, raw); }

// The parts of a split reduction stay as they were accumulated.
#if EMULATED_HALF && SPLIT == 1
typedef half result;
#define STORE_ONE(value, pointer) vstore_half(value, 0, pointer)
#define STORE_VECTOR(value, is_aligned, pointer) \
    (is_aligned) ? WIDE(vstorea_half, VECTOR)(value, 0, pointer) : WIDE(vstore_half, VECTOR)(value, 0, pointer)
#else
typedef number result;
#define STORE_ONE(value, pointer) *(pointer) = (value)
#define STORE_VECTOR(value, is_aligned, pointer) IN_MEMORY(NUMBER, VECTOR, is_aligned, pointer) = (value)
#endif
