// C = A x B in f32, row-major. Each thread keeps TM x TN outputs in registers.
// `choose.py` gives TM and TN as build options.
__kernel void gemm(__global const float *a, __global const float *b, __global float *c,
                   int m, int n, int k) {
    const int column = get_global_id(0) * TN, row = get_global_id(1) * TM;
    if (row >= m || column >= n) return;
    a += get_global_id(2) * m * k;
    b += get_global_id(2) * k * n;
    c += get_global_id(2) * m * n;

    // A tile that overhangs an edge moves back inside, and computes some outputs again.
    const int top = min(row, m - TM), left = min(column, n - TN);
    float sums[TM][TN] = {{0}};
    for (int i = 0; i < k; i++) {
        #pragma unroll
        for (int y = 0; y < TM; y++) {
            #pragma unroll
            for (int x = 0; x < TN; x++) sums[y][x] += a[(top + y) * k + i] * b[i * n + left + x];
        }
    }
    for (int y = row - top; y < TM; y++)
        for (int x = column - left; x < TN; x++) c[(top + y) * n + left + x] = sums[y][x];
}
