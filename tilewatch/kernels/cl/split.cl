// The second launch of a split reduction: adds up the partial outputs of the first.

#define OUTPUTS (EXTENT_B * EXTENT_H * EXTENT_W * EXTENT_C)

#if F16
kernel void add_parts(const global number *restrict parts, global half *restrict output) {
#else
kernel void add_parts(const global number *restrict parts, global number *restrict output) {
#endif
    const int at = get_global_id(0) * SUM_VECTOR;
    if (at >= OUTPUTS) return;
    WIDE(NUMBER, SUM_VECTOR) sum = 0;
    _Pragma("unroll 8") for (int part = 0; part < SPLIT; ++part)
        sum += IN_MEMORY(NUMBER, SUM_VECTOR, true, parts + part * OUTPUTS + at);
#if EMULATED_HALF
    WIDE(vstore_half, SUM_VECTOR)(sum, 0, output + at);
#else
    IN_MEMORY(NUMBER, SUM_VECTOR, true, output + at) = sum;
#endif
}
