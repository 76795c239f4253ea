// What kernels/cl/tensor_ptx.cl does, in plain OpenCL C, after the PTX manual's description of each
// instruction. Everything happens at once, and lanes pass registers to each other through local memory.

// PoCL is slow to compile many barriers.
#define EACH_PRODUCT(index, count) ROLLED for (uint index = 0; index < (count); ++index)
#define SPARE_BYTES (THREADS * 32)
#define LANE ((uint)get_local_id(0) % 32)

HELPER uint address_of(local uchar *shared, uint at) { return at; }

// A misaligned copy faults on the device. Here it spoils the output.
HELPER void copy(local uchar *to, const global uchar *from, uint bytes, bool inside) {
    const bool aligned = ((size_t)to | (size_t)from) % bytes == 0;
    for (uint i = 0; i < bytes; ++i) to[i] = !aligned ? 0x55 : inside ? from[i] : 0;
}

#define COPY_ASYNC(level, shared, at, from, bytes, inside) \
    copy((shared) + (at), (const global uchar *)(from), bytes, inside)

HELPER void commit_copies(void) {}
HELPER void await_copies(void) {}

#define IS_f16 1
#define IS_(type) IS_##type
#define IS(type) IS_(type)

#define UNSIGNED_s8 0
#define UNSIGNED_u8 1
#define UNSIGNED_(type) UNSIGNED_##type
#define UNSIGNED(type) UNSIGNED_(type)

HELPER sum widen(const local uchar *bytes, bool is_unsigned) {
#if ELEMENT_BYTES == 1
    return is_unsigned ? *bytes : (char)*bytes;
#elif IS(PTX_TYPE)
    return vload_half(0, (const local half *)bytes);
#else
    return as_float((uint)*(const local ushort *)bytes << 16);
#endif
}

HELPER uint narrow(float value) {
#if IS(PTX_TYPE)
    ushort bits;
    vstore_half(value, 0, (half *)&bits);
    return bits;
#else
    return (as_uint(value) + 0x7FFF + (as_uint(value) >> 16 & 1)) >> 16;
#endif
}

HELPER uint narrow_pair(float first, float second) { return narrow(first) | narrow(second) << 16; }

#if INTRINSIC_MMA

// Eight words for each lane of this thread's subgroup.
HELPER local uint *registers_of(local uchar *shared, uint lane) {
    return (local uint *)(shared + LOCAL_BYTES) + (get_local_id(0) / 32 * 32 + lane) * 8;
}

HELPER uint halfword(local uchar *shared, uint matrix, uint row, uint column) {
    return ((local ushort *)(shared + *registers_of(shared, matrix * 8 + row)))[column];
}

HELPER uint4 load_matrices(local uchar *shared, uint at, bool transposed) {
    *registers_of(shared, LANE) = at;
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint row = LANE / 4, column = LANE % 4 * 2;
    uint words[4];
    for (uint matrix = 0; matrix < 4; ++matrix)
        words[matrix] = transposed
            ? halfword(shared, matrix, column, row) | halfword(shared, matrix, column + 1, row) << 16
            : halfword(shared, matrix, row, column) | halfword(shared, matrix, row, column + 1) << 16;
    barrier(CLK_LOCAL_MEM_FENCE);
    return (uint4)(words[0], words[1], words[2], words[3]);
}

HELPER sum mma_output(local uchar *shared, uint row, uint column) {
    sum total = 0;
    for (uint byte = 0; byte < 32; byte += ELEMENT_BYTES) {
        const local uint *a = registers_of(shared, row % 8 * 4 + byte % 16 / 4) + byte / 16 * 2 + row / 8;
        const local uint *b = registers_of(shared, column * 4 + byte % 16 / 4) + 4 + byte / 16;
        total += widen((const local uchar *)a + byte % 4, UNSIGNED(BYTE_A))
            * widen((const local uchar *)b + byte % 4, UNSIGNED(BYTE_B));
    }
    return total;
}

HELPER void mma(local uchar *shared, uint4 a, uint2 b, sum *s0, sum *s1, sum *s2, sum *s3) {
    local uint *own = registers_of(shared, LANE);
    own[0] = a.x, own[1] = a.y, own[2] = a.z, own[3] = a.w, own[4] = b.x, own[5] = b.y;
    barrier(CLK_LOCAL_MEM_FENCE);
    const uint row = LANE / 4, column = LANE % 4 * 2;
    *s0 += mma_output(shared, row, column), *s1 += mma_output(shared, row, column + 1);
    *s2 += mma_output(shared, row + 8, column), *s3 += mma_output(shared, row + 8, column + 1);
    barrier(CLK_LOCAL_MEM_FENCE);
}

#elif INTRINSIC_WGMMA

HELPER void begin_wgmmas(void) {}
HELPER void commit_wgmmas(void) {}
#define AWAIT_WGMMAS(pending)
HELPER void pin(sum *value) {}

HELPER local uchar *described(local uchar *shared, ulong descriptor, uint row, uint byte) {
    const uint start = (descriptor & 0x3FFF) * 16, panel = 256 >> (descriptor >> 62);
    const uint between_panels = (descriptor >> 16 & 0x3FFF) * 16, between_eights = (descriptor >> 32 & 0x3FFF) * 16;
    const uint at = start + byte / panel * between_panels + row / 8 * between_eights + row % 8 * panel + byte % panel;
    return shared + (at ^ (at >> 7) % (panel / 16) << 4);
}

HELPER void wgmma(local uchar *shared, ulong a, ulong b, sum *sums) {
    ROLLED for (uint i = 0; i < SUBGROUP_N / 2; ++i) {
        const uint row = get_local_id(0) / 32 % 4 * 16 + i / 2 % 2 * 8 + LANE / 4;
        const uint column = i / 4 * 8 + LANE % 4 * 2 + i % 2;
        ROLLED for (uint k = 0; k < 32 / ELEMENT_BYTES; ++k)
            sums[i] += widen(described(shared, a, row, BYTES(k)), UNSIGNED(BYTE_A))
                * widen(WEIGHTS_BY_ROW ? described(shared, b, k, BYTES(column)) : described(shared, b, column, BYTES(k)),
                        UNSIGNED(BYTE_B));
    }
}

#endif
