// Exact int8 products with AVX2 or AVX-512. They are assembly because PoCL compiles for a processor without VNNI.

#if X86_DOT && (defined(__AVX512BW__) || (defined(__AVX2__) && VECTOR <= 8))
#define X86_PRODUCTS 1
#if HAS_VNNI && defined(__AVX512BW__)
#define VNNI 1
#endif
// VNNI multiplies unsigned bytes by signed ones. Where the operands are alike, the inputs must change their kind.
#define RAISED_INPUTS (VNNI && INT8_DOT && UNSIGNED_A == UNSIGNED_B)
// What raising adds to each sum comes with packed weights. For others, one more row of the tile sums it.
#define EXCESS_ROW (RAISED_INPUTS && !WEIGHTS_PACKED)

// Each lane holds two 16-bit words. Both of their products go to its sum.
HELPER sum_vector add_pairs(number_vector a, number_vector b, sum_vector sum) {
#if VNNI
    __asm__("vpdpwssd %2, %1, %0" : "+v"(sum) : "v"(a), "v"(b));
#else
    // As one statement, or the compiler puts off the adding until it runs out of registers.
    number_vector products;
    __asm__ volatile("vpmaddwd %3, %2, %1; vpaddd %1, %0, %0" : "+v"(sum), "=&v"(products) : "v"(a), "v"(b));
#endif
    return sum;
}

#if !INT8_DOT

// With an upper word of zero this is a plain product. Intel's processors are slower at a 32-bit one.
HELPER sum_vector add_product(int a, number_vector b, sum_vector sum) {
    return add_pairs(AS_INPUT(a), AS_WEIGHT(b) & 0xFFFF, sum);
}

#elif VNNI

#if UNSIGNED_B
#define ADD_QUADS(sum, inputs, weights) __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(weights), "v"(inputs))
#else
#define ADD_QUADS(sum, inputs, weights) __asm__("vpdpbusd %2, %1, %0" : "+v"(sum) : "v"(inputs), "v"(weights))
#endif

HELPER sum_vector add_product(int a, number_vector b, sum_vector sum) {
#if RAISED_INPUTS
    // Signed inputs are raised by 128, and unsigned ones by -128. `direct.cl` takes that off the sums again.
    // Written in C, the adding would be done on the scalar, which then has to be moved to a vector register.
    number_vector raised;
    __asm__("vpxord %2, %1, %0" : "=v"(raised) : "v"((number_vector)a), "v"((number_vector)(int)0x80808080));
    ADD_QUADS(sum, raised, b);
#else
    ADD_QUADS(sum, (number_vector)a, b);
#endif
    return sum;
}

#else

HELPER number_vector as_words(number_vector bytes, bool odd) {
    number_vector words;
    if (odd) __asm__("vpsraw $8, %1, %0" : "=v"(words) : "v"(bytes));
    else __asm__("vpmaddubsw %2, %1, %0" : "=v"(words) : "v"((number_vector)0x00010001), "v"(bytes));
    return words;
}

#if UNSIGNED_A || UNSIGNED_B
HELPER number_vector as_unsigned_words(number_vector bytes, bool odd) {
    number_vector words;
    if (odd) __asm__("vpsrlw $8, %1, %0" : "=v"(words) : "v"(bytes));
    else __asm__("vpmaddubsw %2, %1, %0" : "=v"(words) : "v"(bytes), "v"((number_vector)0x00010001));
    return words;
}
#endif
#define WORDS_IF_0 as_words
#define WORDS_IF_1 as_unsigned_words
#define WORDS(is_unsigned, bytes, odd) JOIN(WORDS_IF_, is_unsigned)(bytes, odd)

// The instruction that multiplies bytes saturates, so the even ones and then the odd ones are widened first.
HELPER sum_vector add_product(int a, number_vector b, sum_vector sum) {
    UNROLLED for (int odd = 0; odd < 2; ++odd)
        sum = add_pairs(WORDS(UNSIGNED_A, a, odd), WORDS(UNSIGNED_B, b, odd), sum);
    return sum;
}

#endif
#endif
