// Element types and vectors of them.
//   stored: what memory holds. Under INT8_DOT, one of them is four channels.
//   number: what a thread multiplies and accumulates.
//   result: what this launch writes.

// Conditions on constants are the rule here, and no helper is ever called through an ABI.
#pragma clang diagnostic ignored "-Wconstant-logical-operand"
#pragma clang diagnostic ignored "-Wunknown-warning-option"
#pragma clang diagnostic ignored "-Wpsabi"

#define JOIN_(a, b) a##b
#define JOIN(a, b) JOIN_(a, b)
#define SUFFIX_1
#define SUFFIX_2 2
#define SUFFIX_4 4
#define SUFFIX_8 8
#define SUFFIX_16 16
#define WIDE(name, width) JOIN(name, JOIN(SUFFIX_, width))
#define READ_1(pointer) *(pointer)
#define READ_2(pointer) vload2(0, pointer)
#define READ_4(pointer) vload4(0, pointer)
#define READ_8(pointer) vload8(0, pointer)
#define READ_16(pointer) vload16(0, pointer)
#define HELPER static inline __attribute__((always_inline))
#define UNROLLED _Pragma("unroll")
#define ROLLED _Pragma("unroll 1")

#if F32
#define STORED float
#define NUMBER float
#define WIDEN(width, raw) (raw)
#elif I8 && INT8_DOT
#define STORED int
#define NUMBER int
#define WIDEN(width, raw) (raw)
#elif I8
#define STORED char
#define NUMBER int
#define WIDEN(width, raw) WIDE(convert_int, width)(raw)
#elif NATIVE_HALF
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define STORED ushort
#define NUMBER half
#define WIDEN(width, raw) WIDE(as_half, width)(raw)
#else
#define STORED ushort
#define NUMBER float
#define WIDEN(width, raw) WIDE(vload_half, width)(0, (const half *)&(raw))
#endif

typedef STORED stored;
typedef NUMBER number;
typedef WIDE(STORED, VECTOR) stored_vector;
typedef WIDE(NUMBER, VECTOR) number_vector;
typedef union { stored_vector all; stored at[VECTOR]; } StoredLanes;
typedef union { number_vector all; number at[VECTOR]; } NumberLanes;

// vloadN promises only the alignment of one element, so GPU compilers split it into scalar loads.
#define LOAD(type, width, aligned, pointer) \
    ((aligned) ? *(const global WIDE(type, width) *)(pointer) : JOIN(READ_, width)(pointer))

HELPER number_vector widen(stored_vector raw) { return WIDEN(VECTOR, raw); }

// Parts of a split reduction are kept in 32 bits.
#if F16 && SPLIT == 1 && !NATIVE_HALF
typedef half result;
#define STORE_ONE(value, pointer) vstore_half(value, 0, pointer)
#define STORE_UNALIGNED(value, pointer) WIDE(vstore_half, VECTOR)(value, 0, pointer)
#define STORE_ALIGNED(value, pointer) WIDE(vstorea_half, VECTOR)(value, 0, pointer)
#else
#if F16 && SPLIT > 1
#define RESULT float
#else
#define RESULT NUMBER
#endif
typedef RESULT result;
#define AS_RESULT(value) WIDE(JOIN(convert_, RESULT), VECTOR)(value)
#define STORE_ONE(value, pointer) *(pointer) = (value)
#define STORE_UNALIGNED(value, pointer) WIDE(vstore, VECTOR)(AS_RESULT(value), 0, pointer)
#define STORE_ALIGNED(value, pointer) *(global WIDE(RESULT, VECTOR) *)(pointer) = AS_RESULT(value)
#endif
