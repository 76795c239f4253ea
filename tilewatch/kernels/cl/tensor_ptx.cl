// The NVIDIA instructions that OpenCL C has no words for. `at` counts bytes from the start of `shared`.

#define TEXT_(token) #token
#define TEXT(token) TEXT_(token)

// The tests' stand-in for this file needs rolled loops, and local memory of its own.
#define EACH_PRODUCT EACH
#define SPARE_BYTES 0

HELPER uint address_of(local uchar *shared, uint at) { return (uint)(ulong)shared + at; }

// Starts a copy of 4, 8 or 16 bytes, or of as many zeros. Data that will be read again goes through L1.
#define COPY_ASYNC(level, shared, at, from, bytes, inside)                                            \
    __asm__ volatile("cp.async." level ".shared.global [%0], [%1], %2, %3;" ::"r"(address_of(shared, at)), \
                     "l"(from), "n"(bytes), "r"((inside) ? (bytes) : 0) : "memory")

HELPER void commit_copies(void) { __asm__ volatile("cp.async.commit_group;" ::: "memory"); }

// Waits for this thread's copies, but for those of its last AHEAD - 1 commits.
HELPER void await_copies(void) {
    __asm__ volatile("cp.async.wait_group %0;" ::"n"(AHEAD - 1) : "memory");
#if INTRINSIC_WGMMA
    __asm__ volatile("fence.proxy.async.shared::cta;" ::: "memory");
#endif
}

#if NARROW_OUTPUT
HELPER uint narrow_pair(float first, float second) {
    uint pair;
    __asm__("cvt.rn." TEXT(PTX_TYPE) "x2.f32 %0, %1, %2;" : "=r"(pair) : "f"(second), "f"(first));
    return pair;
}
#endif

#if ELEMENT_BYTES == 1
#define SUM "+r"
#define MMA_FORM TEXT(k32.row.col.s32.BYTE_A.BYTE_B.s32)
#define WGMMA_FORM TEXT(k32.s32.BYTE_A.BYTE_B)
#define WGMMA_MODES ""
#else
#define SUM "+f"
#define MMA_FORM "k16.row.col.f32." TEXT(PTX_TYPE) "." TEXT(PTX_TYPE) ".f32"
#define WGMMA_FORM "k16.f32." TEXT(PTX_TYPE) "." TEXT(PTX_TYPE)
#define WGMMA_MODES ", 1, 1, 0, " TEXT(WEIGHTS_BY_ROW)
#endif

#if INTRINSIC_MMA

#define LDMATRIX(mode)                                                                        \
    __asm__ volatile("ldmatrix.sync.aligned.m8n8.x4" mode ".shared.b16 {%0, %1, %2, %3}, [%4];" \
                     : "=r"(x), "=r"(y), "=r"(z), "=r"(w) : "r"(address_of(shared, at)) : "memory")

// Four matrices of 8 x 8 halfwords. Each lane names one of their rows, and gets two halfwords of each.
HELPER uint4 load_matrices(local uchar *shared, uint at, bool transposed) {
    uint x, y, z, w;
    if (transposed) LDMATRIX(".trans"); else LDMATRIX("");
    return (uint4)(x, y, z, w);
}

// Adds 16 rows times 8 columns, over 32 bytes of the reduction.
HELPER void mma(local uchar *shared, uint4 a, uint2 b, sum *s0, sum *s1, sum *s2, sum *s3) {
    __asm__("mma.sync.aligned.m16n8" MMA_FORM
            " {%0, %1, %2, %3}, {%4, %5, %6, %7}, {%8, %9}, {%0, %1, %2, %3};"
            : SUM(*s0), SUM(*s1), SUM(*s2), SUM(*s3)
            : "r"(a.x), "r"(a.y), "r"(a.z), "r"(a.w), "r"(b.x), "r"(b.y));
}

#elif INTRINSIC_WGMMA

// The OpenCL compiler targets sm_90, whose assembler refuses wgmma. So these lines pass through it as
// comments, which the build uncovers before it assembles the PTX again for sm_90a.
#define SM_90A "// sm_90a: "

HELPER void begin_wgmmas(void) { __asm__ volatile(SM_90A "wgmma.fence.sync.aligned;" ::: "memory"); }
HELPER void commit_wgmmas(void) { __asm__ volatile(SM_90A "wgmma.commit_group.sync.aligned;" ::: "memory"); }
#define AWAIT_WGMMAS(pending) \
    __asm__ volatile(SM_90A "wgmma.wait_group.sync.aligned %0;" ::"n"(pending) : "memory")

// Keeps the compiler from moving any use of a sum across this point.
HELPER void pin(sum *value) { __asm__ volatile("" : SUM(*value)::"memory"); }

// Four subgroups start to add 64 rows times SUBGROUP_N columns, over 32 bytes of the reduction.
HELPER void wgmma(local uchar *shared, ulong a, ulong b, sum *sums) {
    __asm__ volatile(SM_90A "wgmma.mma_async.sync.aligned.m64n" TEXT(SUBGROUP_N) WGMMA_FORM
                     " " WGMMA_REGISTERS ", 1" WGMMA_MODES ";" : WGMMA_SUMS : "l"(a), "l"(b));
}

#endif
