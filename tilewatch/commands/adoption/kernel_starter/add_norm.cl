// The op `add_norm` of ops.py. A workgroup takes one row, and each of its threads one part of that.
__kernel void add_norm(__global const float *x, __global const float *residual, __global const float *scale,
                       __global float *y, __local float *sums, int width, float eps) {
    const int thread = get_local_id(0), threads = get_local_size(0), row = get_global_id(1) * width;
    const int first = thread * width / threads, end = (thread + 1) * width / threads;

    float sum = 0;
    for (int i = row + first; i < row + end; i++) sum += (x[i] + residual[i]) * (x[i] + residual[i]);
    sums[thread] = sum;
    barrier(CLK_LOCAL_MEM_FENCE);

    sum = 0;
    for (int i = 0; i < threads; i++) sum += sums[i];
    const float factor = rsqrt(sum / width + eps);
    for (int i = first; i < end; i++) y[row + i] = (x[row + i] + residual[row + i]) * factor * scale[i];
}
