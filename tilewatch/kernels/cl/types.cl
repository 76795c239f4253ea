// Element types, vectors of them, and their arithmetic.
//   stored: what memory holds. Under INT8_DOT, one of them is four channels.
//   number: what a thread multiplies and accumulates.
//   sum_vector: a vector of numbers, in the form that is best to accumulate in.
//   result: what `run_layer` writes.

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

#if F32
#define STORED(width) WIDE(float, width)
#define NUMBER(width) WIDE(float, width)
#define WIDEN(width, raw) (raw)
#elif BF16
// The upper half of a float's bits, rounded to the nearest, and to even in a tie.
#define STORED(width) WIDE(ushort, width)
#define NUMBER(width) WIDE(float, width)
#define WIDEN(width, raw) WIDE(as_float, width)(WIDE(convert_int, width)(raw) << 16)
#define TO_BF16(width, value) \
    WIDE(convert_ushort, width)((WIDE(as_int, width)(value) + 0x7FFF + (WIDE(as_int, width)(value) >> 16 & 1)) >> 16)
#elif I8
#if INT8_DOT
#define STORED(width) WIDE(int, width)
#else
#define STORED(width) WIDE(char, width)
#endif
#define NUMBER(width) WIDE(int, width)
#define WIDEN(width, raw) WIDE(convert_int, width)(raw)
#else
#define STORED(width) WIDE(ushort, width)
#if EMULATED_HALF
#define NUMBER(width) WIDE(float, width)
#ifdef __F16C__
// PoCL calls vload_half and vstore_half as functions, where x86 has one instruction for each.
#define CONVERT(value, width, from, to) ({                                 \
    typedef from Before __attribute__((ext_vector_type(width)));           \
    typedef to After __attribute__((ext_vector_type(width)));              \
    __builtin_convertvector(__builtin_astype(value, Before), After);       \
})
#define WIDEN(width, raw) __builtin_astype(CONVERT(raw, width, half, float), NUMBER(width))
#define NARROW(value) __builtin_astype(CONVERT(value, VECTOR, float, half), stored_vector)
#else
#define WIDEN(width, raw) WIDE(vload_half, width)(0, (const half *)&(raw))
#endif
#elif PTX_HALF
#define NUMBER(width) STORED(width)
#define WIDEN(width, raw) (raw)
#else
#pragma OPENCL EXTENSION cl_khr_fp16 : enable
#define NUMBER(width) WIDE(half, width)
#define WIDEN(width, raw) WIDE(as_half, width)(raw)
#endif
#endif

// Bytes are always widened as signed. These take the sign off again, and compilers fold the two steps into one.
#if UNSIGNED_A
#define AS_INPUT(widened) ((widened) & (short)255)
#else
#define AS_INPUT(widened) widened
#endif
#if UNSIGNED_B
#define AS_WEIGHT(widened) ((widened) & (short)255)
#else
#define AS_WEIGHT(widened) widened
#endif

typedef STORED(1) stored;
typedef NUMBER(1) number;
typedef STORED(VECTOR) stored_vector;
typedef NUMBER(VECTOR) number_vector;
typedef union { stored_vector all; stored at[VECTOR]; } StoredLanes;
typedef union { number_vector all; number at[VECTOR]; } NumberLanes;

// A vector in global memory. Unless it is known to be aligned, a GPU moves it element by element.
#define IN_MEMORY(type, is_aligned, pointer)                                                             \
    ((global struct __attribute__((packed, aligned((is_aligned) ? sizeof(type) : sizeof(*(pointer))))) { \
         type all;                                                                                       \
     } *)(pointer))->all

HELPER number_vector widen(stored_vector raw) { return WIDEN(VECTOR, raw); }

#if !PTX_HALF

typedef number_vector sum_vector;
#define AS_SUM(numbers) (numbers)
#define AS_NUMBERS(sum) (sum)
#define ADD_ONE(a, b) ((a) + (b))
HELPER number_vector broadcast(number a) { return (number_vector)a; }
HELPER sum_vector add(number_vector a, sum_vector sum) { return a + sum; }
HELPER sum_vector multiply_add(number_vector a, number_vector b, sum_vector sum) { return a * b + sum; }

#else

// NVIDIA's OpenCL compiler fails on vectors of halves. So they are bits here, their arithmetic is
// written in PTX, and sums stay two to a register.
#define PAIRS_1 ushort
#define PAIRS_2 uint
#define PAIRS_4 uint2
#define PAIRS_8 uint4
#define PAIRS_16 uint8
#define HALF_ONE 0x3C00
typedef JOIN(PAIRS_, VECTOR) sum_vector;
#define AS_SUM(numbers) JOIN(as_, JOIN(PAIRS_, VECTOR))(numbers)
#define AS_NUMBERS(sum) WIDE(as_ushort, VECTOR)(sum)
#define ADD_ONE(a, b) multiply_add_one(a, HALF_ONE, b)

HELPER number multiply_add_one(number a, number b, number sum) {
    __asm__("fma.rn.f16 %0, %1, %2, %0;" : "+h"(sum) : "h"(a), "h"(b));
    return sum;
}

HELPER sum_vector multiply_add(number_vector a, number_vector b, sum_vector sum) {
#if VECTOR == 1
    return multiply_add_one(a, b, sum);
#else
    union { sum_vector all; uint at[VECTOR / 2]; } left = {AS_SUM(a)}, right = {AS_SUM(b)}, sums = {sum};
    UNROLLED for (int i = 0; i < VECTOR / 2; ++i) {
        uint pair = sums.at[i];
        __asm__("fma.rn.f16x2 %0, %1, %2, %0;" : "+r"(pair) : "r"(left.at[i]), "r"(right.at[i]));
        sums.at[i] = pair;
    }
    return sums.all;
#endif
}

HELPER number_vector broadcast(number a) {
    uint pair;
    __asm__("mov.b32 %0, {%1, %1};" : "=r"(pair) : "h"(a));
    return AS_NUMBERS((sum_vector)pair);
}

HELPER sum_vector add(number_vector a, sum_vector sum) { return multiply_add(a, broadcast(HALF_ONE), sum); }

#endif

// The parts of a split reduction stay as they were accumulated.
#if EMULATED_HALF && SPLIT == 1
typedef half result;
#ifdef __F16C__
#define STORE_ONE(value, pointer) __builtin_store_halff(value, pointer)
#define STORE_VECTOR(value, is_aligned, pointer) IN_MEMORY(stored_vector, is_aligned, pointer) = NARROW(value)
#else
#define STORE_ONE(value, pointer) vstore_half(value, 0, pointer)
#define STORE_VECTOR(value, is_aligned, pointer)                 \
    (is_aligned) ? WIDE(vstorea_half, VECTOR)(value, 0, pointer) \
                 : WIDE(vstore_half, VECTOR)(value, 0, pointer)
#endif
#elif BF16 && SPLIT == 1
typedef stored result;
#define STORE_ONE(value, pointer) *(pointer) = TO_BF16(1, value)
#define STORE_VECTOR(value, is_aligned, pointer) IN_MEMORY(stored_vector, is_aligned, pointer) = TO_BF16(VECTOR, value)
#else
typedef number result;
#define STORE_ONE(value, pointer) *(pointer) = (value)
#define STORE_VECTOR(value, is_aligned, pointer) IN_MEMORY(number_vector, is_aligned, pointer) = (value)
#endif
