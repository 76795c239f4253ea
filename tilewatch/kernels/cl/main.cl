// Hands the layer out to workgroups and threads, and stores what `accumulate` computes.

#define GROUPS(loop) CEIL_DIV(EXTENT_##loop, GROUP_##loop)
#define START(loop) (ID_##loop * TILE_##loop)
#define ALWAYS_INSIDE(loop) (GROUP_##loop % SPAN(loop) == 0 && EXTENT_##loop % GROUP_##loop == 0)
#define EACH_PASS(loop, index, first, end)                                                          \
    ROLLED for (int pass = 0, index = (first) + START(loop);                                        \
                pass < CEIL_DIV(GROUP_##loop, SPAN(loop)) && (ALWAYS_INSIDE(loop) || index < (end)); \
                ++pass, index += SPAN(loop))

#if SLICES == 1

HELPER void store_sums(global result *output, Tile tile, local stored *shared, Sums sums) {
    EACH_ROW(row) EACH_VECTOR(vector) store_vector(output, tile, row, vector, sums[row][vector]);
}

#else

// The slices of a reduction meet in local memory, ROUND vectors at a time, and share out the adding.
HELPER void store_sums(global result *output, Tile tile, local stored *shared, Sums sums) {
    local sum_vector *exchange = (local sum_vector *)shared + tile.lane;
    OVER_TILE for (int first = 0; first < ROWS * VECTORS; first += ROUND) {
        barrier(CLK_LOCAL_MEM_FENCE);
        OVER_TILE for (int i = 0; i < ROUND; ++i)
            exchange[(i * SLICES + tile.slice) * LANES] = sums[(first + i) / VECTORS][(first + i) % VECTORS];
        barrier(CLK_LOCAL_MEM_FENCE);
        ROLLED for (int i = tile.slice; i < ROUND; i += SLICES) {
            sum_vector sum = 0;
            _Pragma("unroll 8") for (int slice = 0; slice < SLICES; ++slice)
                sum = add(AS_NUMBERS(exchange[(i * SLICES + slice) * LANES]), sum);
            store_vector(output, tile, (first + i) / VECTORS, (first + i) % VECTORS, sum);
        }
    }
}

#endif

HELPER void compute_tile(OPERANDS, global result *output, Tile tile, local stored *shared) {
    Sums sums;
    EACH_ROW(row) EACH_VECTOR(vector) sums[row][vector] = 0;
    accumulate(PASS_OPERANDS, tile, shared, sums);
    store_sums(output, tile, shared, sums);
}

kernel __attribute__((reqd_work_group_size(THREADS, 1, 1)))
void run_layer(const global stored *restrict input, const global stored *restrict weights IMAGE_PARAMETER,
               global result *restrict output) {
    Tile tile;
    tile.lane = (uint)get_local_id(0) % LANES;
    tile.slice = SLICES > 1 ? (uint)get_local_id(0) / LANES : 0;
    const int4 position = position_of(tile.lane);
    tile.id_h = ID_H, tile.id_w = ID_W, tile.id_c = ID_C;

    uint group = get_group_id(0);
    const int first_c = group % GROUPS(C) * GROUP_C;
    const int first_w = (group /= GROUPS(C)) % GROUPS(W) * GROUP_W;
    const int first_h = (group /= GROUPS(W)) % GROUPS(H) * GROUP_H;
    const int first_b = (group /= GROUPS(H)) % GROUPS(B) * GROUP_B;
    tile.part = SPLIT > 1 ? group / GROUPS(B) : 0;
    tile.c_end = min(first_c + GROUP_C, EXTENT_C);
    tile.w_end = min(first_w + GROUP_W, EXTENT_W);
    tile.h_end = min(first_h + GROUP_H, EXTENT_H);
    const int b_end = min(first_b + GROUP_B, EXTENT_B);

#if LOCAL_BYTES > 0
    // Threads that meet at barriers make one pass, and all make it, even those with no outputs.
    tile.idle = SPARE_ID || (RAGGED(B) && first_b + ID_B >= b_end);
    tile.b = RAGGED(B) ? min(first_b + ID_B, b_end - 1) : first_b + ID_B;
    tile.h = first_h + START(H), tile.w = first_w + START(W), tile.c = first_c + START(C);
    local int16 shared[CEIL_DIV(LOCAL_BYTES, 64)];
    compute_tile(PASS_OPERANDS, output, tile, (local stored *)shared);
#else
    if (SPARE_ID) return;
    tile.idle = false;
    EACH_PASS(B, batches, first_b, b_end)
    ROLLED for (int i = 0; i < TILE_B && (i == 0 || batches + i < b_end); ++i)
    EACH_PASS(H, h, first_h, tile.h_end)
    EACH_PASS(W, w, first_w, tile.w_end)
    EACH_PASS(C, c, first_c, tile.c_end) {
        tile.b = batches + i, tile.h = h, tile.w = w, tile.c = c;
        compute_tile(PASS_OPERANDS, output, tile, 0);
    }
#endif
}
