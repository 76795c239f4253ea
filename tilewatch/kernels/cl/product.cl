// What matmul and convolution share: a block of pixels times a block of weights. A matmul is a
// 1x1 convolution whose weights change with the batch.

#define REDUCTION (TAPS * CHANNELS)

#if UNROLL_STEP
#define OVER_STEP UNROLLED
#else
#define OVER_STEP ROLLED
#endif

// K_VECTOR consecutive input channels.
typedef STORED(K_VECTOR) stored_run;
typedef union { NUMBER(K_VECTOR) all; number at[K_VECTOR]; } Run;

HELPER Run widen_run(stored_run raw) {
    const Run run = {WIDEN(K_VECTOR, raw)};
    return run;
}

HELPER number widen_one(stored raw) { return WIDEN(1, raw); }

#if INPUT_TRANSPOSED

// A row of the first operand runs down a column in memory, so its channels are gathered one by one.
#define CHANNEL_BYTES (INT8_DOT ? 1 : (int)sizeof(stored))

HELPER const global stored *row_at(const global stored *input, int b, int m) {
    return (const global stored *)((const global char *)(input + b * CHANNELS * INPUT_W) + (long)m * CHANNEL_BYTES);
}

#define CHANNEL(row, k) channel_of(row, k)
HELPER stored channel_of(const global stored *row, int k) {
#if INT8_DOT
    const global char *bytes = (const global char *)row + k * 4 * INPUT_W;
    return as_int((char4)(bytes[0], bytes[INPUT_W], bytes[2 * INPUT_W], bytes[3 * INPUT_W]));
#else
    return row[k * INPUT_W];
#endif
}

#elif SHORT_WORD

// A pixel's last word has only SHORT_WORD channels, so pixels start at any byte.
#define CHANNEL(pixel, k) channel_of(pixel, k)
HELPER stored channel_of(const global stored *pixel, int k) {
    const global uchar *bytes = (const global uchar *)pixel + 4 * k;
    uint word = 0;
    UNROLLED for (int i = 0; i < 4; ++i)
        if (i < SHORT_WORD || k < CHANNELS - 1) word |= (uint)bytes[i] << 8 * i;
    return word;
}

#else
#define CHANNEL(pixel, k) pixel[k]
#endif

#if X86_PRODUCTS

// `x86_dot.cl` has `add_product`.

#elif !INT8_DOT

HELPER sum_vector add_product(number a, number_vector b, sum_vector sum) {
    return multiply_add(broadcast(AS_INPUT(a)), AS_WEIGHT(b), sum);
}

#elif DOT_NONE && defined(__AVX2__) && VECTOR == 8

// One instruction multiplies 16-bit pairs and adds them: here the even bytes, then the odd ones.
HELPER sum_vector add_product(int a, number_vector b, sum_vector sum) {
    const short16 left = as_short16((int8)a), right = as_short16(b);
    return sum + __builtin_ia32_pmaddwd256(AS_INPUT(left << 8 >> 8), AS_WEIGHT(right << 8 >> 8))
               + __builtin_ia32_pmaddwd256(AS_INPUT(left >> 8), AS_WEIGHT(right >> 8));
}

#elif DOT_NONE || (DOT_KHRONOS && !defined(__opencl_c_integer_dot_product_input_4x8bit_packed))

HELPER sum_vector add_product(int a, number_vector b, sum_vector sum) {
    UNROLLED for (int shift = 0; shift < 32; shift += 8)
        sum += (AS_INPUT(a << shift >> 24)) * (AS_WEIGHT(b << shift >> 24));
    return sum;
}

#else

#if DOT_ARM
#pragma OPENCL EXTENSION cl_arm_integer_dot_product_int8 : enable
#endif

// Arm has no mixed product. An unsigned byte less 128 is a signed one, and a second product makes up for that.
#define ARM_MIXED(unsigned_word, signed_word)                                \
    (arm_dot(as_char4(unsigned_word ^ 0x80808080), as_char4(signed_word)) \
     - arm_dot(as_char4(0x80808080), as_char4(signed_word)))

#if UNSIGNED_A && UNSIGNED_B
#define NVIDIA_DOT "dp4a.u32.u32 %0, %1, %2, %0;"
#define ARM_DOT(a, b) arm_dot(as_uchar4(a), as_uchar4(b))
#define KHRONOS_DOT dot_4x8packed_uu_uint
#elif UNSIGNED_A
#define NVIDIA_DOT "dp4a.u32.s32 %0, %1, %2, %0;"
#define ARM_DOT(a, b) ARM_MIXED(a, b)
#define KHRONOS_DOT dot_4x8packed_us_int
#elif UNSIGNED_B
#define NVIDIA_DOT "dp4a.s32.u32 %0, %1, %2, %0;"
#define ARM_DOT(a, b) ARM_MIXED(b, a)
#define KHRONOS_DOT dot_4x8packed_su_int
#else
#define NVIDIA_DOT "dp4a.s32.s32 %0, %1, %2, %0;"
#define ARM_DOT(a, b) arm_dot(as_char4(a), as_char4(b))
#define KHRONOS_DOT dot_4x8packed_ss_int
#endif

HELPER int dot_add(int a, int b, int sum) {
#if DOT_NVIDIA
    __asm__(NVIDIA_DOT : "+r"(sum) : "r"(a), "r"(b));
    return sum;
#elif DOT_ARM
    return sum + ARM_DOT(a, b);
#else
    return sum + KHRONOS_DOT(as_uint(a), as_uint(b));
#endif
}

HELPER sum_vector add_product(int a, number_vector b, sum_vector sum) {
    NumberLanes weights = {b}, sums = {sum};
    UNROLLED for (int i = 0; i < VECTOR; ++i) sums.at[i] = dot_add(a, weights.at[i], sums.at[i]);
    return sums.all;
}

#endif

// The vector of weights for reduction index k and the output channels from `first + offset` on, where
// `first` is the first channel of a thread's block. It may run past the last channel: spare room follows.
HELPER stored_vector weights_at(const global stored *weights, int b, int k, int first, int offset) {
    weights += PIECE_OF(b) * WEIGHTS_PER_BATCH;
#if WEIGHTS_PACKED
    const global stored *panel =
        weights + (uint)first / SPAN(C) * SPAN(C) * REDUCTION + (uint)first % SPAN(C);
    return *(const global stored_vector *)(panel + (long)k * SPAN(C) + offset);
#elif WEIGHTS_TRANSPOSED
    StoredLanes column;
    UNROLLED for (int i = 0; i < VECTOR; ++i)
        column.at[i] = weights[min(first + offset + i, EXTENT_C - 1) * REDUCTION + k];
    return column.all;
#elif INT8_DOT
    const global uchar *bytes =
        (const global uchar *)(weights + k * EXTENT_C) + clamped_channel(first + offset);
    stored_vector quads = 0;
    UNROLLED for (int i = 0; i < 4; ++i)
        quads |= WIDE(convert_int, VECTOR)(
            IN_MEMORY(WIDE(uchar, VECTOR), ALIGNED_C, bytes + i * EXTENT_C)) << 8 * i;
    return quads;
#else
    return IN_MEMORY(stored_vector, ALIGNED_C,
                     weights + clamped_channel(first + offset) + (long)k * EXTENT_C);
#endif
}
