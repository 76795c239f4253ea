// Ops whose output channel c reads only input channel c: depthwise convolution and add.

// Nothing follows the input in memory, so a vector that is wider than a pixel is read lane by lane.
HELPER number_vector load_channels(const global stored *pixel, int c) {
#if CHANNELS >= VECTOR
    return widen(IN_MEMORY(stored_vector, ALIGNED_C, pixel + c));
#else
    StoredLanes raw = {0};
    UNROLLED for (int i = 0; i < CHANNELS; ++i) raw.at[i] = pixel[i];
    return widen(raw.all);
#endif
}

#if ADD

HELPER void accumulate(OPERANDS, Tile tile, local stored *shared, Sums sums) {
    EACH_ROW(row) {
        const int2 at = clamped_window_at(tile.h + row / TILE_W, tile.w + row % TILE_W);
        const int pixel = ((tile.b * INPUT_H + at.y) * INPUT_W + at.x) * CHANNELS;
        EACH_VECTOR(vector) {
            const int c = clamped_channel(tile.c + vector * VECTOR);
            sums[row][vector] =
                add(AS_INPUT(load_channels(input + pixel, c)), AS_SUM(AS_WEIGHT(load_channels(weights + pixel, c))));
        }
    }
}

#else

#define ADD_TAP(value, tap, sum) multiply_add(AS_INPUT(value), AS_WEIGHT(tap), sum)

#if UNROLL_FILTER_H
#define OVER_FILTER_H UNROLLED
#else
#define OVER_FILTER_H ROLLED
#endif
#if UNROLL_FILTER_W
#define OVER_FILTER_W UNROLLED
#else
#define OVER_FILTER_W ROLLED
#endif

#if SLIDING_WINDOW

// A thread loads each row of the input under its block once, and adds it to all the sums that it meets.
// It takes the whole filter in one pass if that can be unrolled, and otherwise one row in each.
#define PASS_ROWS (UNROLL_FILTER_H ? FILTER_H : 1)
#define FOOTPRINT_H ((TILE_H - 1) * STRIDE_H + (PASS_ROWS - 1) * DILATION_H + 1)
#define FOOTPRINT_W ((TILE_W - 1) * STRIDE_W + (FILTER_W - 1) * DILATION_W + 1)

// A load that is skipped costs the least. But NVIDIA's compiler would put a conversion behind the same
// branch, and wait there for each load in turn. So those types read padding from the zeros after the weights.
HELPER number_vector load_padded(const global stored *weights, const global stored *pixel, int c, bool outside) {
#if F32 || PTX_HALF
    return outside ? (number_vector)0 : load_channels(pixel, c);
#else
    return load_channels(outside ? weights + ZEROS_AT : pixel, c);
#endif
}

HELPER void accumulate(OPERANDS, Tile tile, local stored *shared, Sums sums) {
    const int2 corner = window_at(tile.h, tile.w);
    ROLLED for (int first = 0; first < FILTER_H; first += PASS_ROWS) EACH_VECTOR(vector) {
        const int c = clamped_channel(tile.c + vector * VECTOR), top = corner.y + first * DILATION_H;
        const global stored *window = input + (((long)tile.b * INPUT_H + top) * INPUT_W + corner.x) * CHANNELS;
        const global stored *filter = weights + first * FILTER_W * CHANNELS + c;
        number_vector taps[PASS_ROWS * FILTER_W], values[FOOTPRINT_W];
        UNROLLED for (int tap = 0; tap < PASS_ROWS * FILTER_W; ++tap) taps[tap] = load_channels(filter + tap * CHANNELS, 0);
        UNROLLED for (int dy = 0; dy < FOOTPRINT_H; ++dy) {
            UNROLLED for (int dx = 0; dx < FOOTPRINT_W; ++dx)
                values[dx] = load_padded(weights, window + ((long)dy * INPUT_W + dx) * CHANNELS, c,
                                         (PADDED || RAGGED(H) || RAGGED(W)) && is_outside(corner.x + dx, top + dy));
            UNROLLED for (int h = 0; h < TILE_H; ++h) {
                const int y = (dy - h * STRIDE_H) / DILATION_H;
                if (y < 0 || y >= PASS_ROWS || h * STRIDE_H + y * DILATION_H != dy) continue;
                UNROLLED for (int x = 0; x < FILTER_W; ++x) UNROLLED for (int w = 0; w < TILE_W; ++w) {
                    sum_vector *sum = &sums[h * TILE_W + w][vector];
                    *sum = ADD_TAP(values[w * STRIDE_W + x * DILATION_W], taps[y * FILTER_W + x], *sum);
                }
            }
        }
    }
}

#elif SLIDING

// The columns of the input under a block, and where the last block's begin.
#define FOOTPRINT_W ((TILE_W - 1) * STRIDE_W + (FILTER_W - 1) * DILATION_W + 1)
#define LAST_CORNER_X ((GROUP_W % TILE_W ? EXTENT_W - 1 : (EXTENT_W - 1) / TILE_W * TILE_W) * STRIDE_W - PAD_LEFT)

// One row of the filter stays in registers, and each input goes to all its sums before the next is loaded.
HELPER void slide(OPERANDS, const global stored *line, int left, int y, int c, int h, int vector, Sums sums) {
    number_vector taps[FILTER_W];
    UNROLLED for (int x = 0; x < FILTER_W; ++x)
        taps[x] = load_channels(weights + (y * FILTER_W + x) * CHANNELS, c);
    UNROLLED for (int dx = 0; dx < FOOTPRINT_W; ++dx) {
        const bool near_edge = dx < PAD_LEFT || LAST_CORNER_X + dx >= INPUT_W;
        const bool outside = near_edge && (uint)(left + dx) >= INPUT_W;
        const number_vector value = load_channels(outside ? weights + ZEROS_AT : line + (long)dx * CHANNELS, c);
        UNROLLED for (int x = 0; x < FILTER_W; ++x) {
            const int w = (dx - x * DILATION_W) / STRIDE_W, row = h * TILE_W + w;
            if (w >= 0 && w < TILE_W && w * STRIDE_W + x * DILATION_W == dx)
                sums[row][vector] = ADD_TAP(value, taps[x], sums[row][vector]);
        }
    }
}

HELPER void accumulate(OPERANDS, Tile tile, local stored *shared, Sums sums) {
    const int2 corner = window_at(tile.h, tile.w);
    OVER_FILTER_H for (int y = 0; y < FILTER_H; ++y) {
        UNROLLED for (int h = 0; h < TILE_H; ++h) {
            const int input_y = corner.y + y * DILATION_H + h * STRIDE_H;
            if ((PADDED || RAGGED(H)) && (uint)input_y >= INPUT_H) continue;
            const global stored *line = input + (((long)tile.b * INPUT_H + input_y) * INPUT_W + corner.x) * CHANNELS;
            EACH_VECTOR(vector)
                slide(PASS_OPERANDS, line, corner.x, y, clamped_channel(tile.c + vector * VECTOR), h, vector, sums);
        }
    }
}

#else

#if IN_PIECES
#define FILTER_OF(b) (weights + PIECE_OF(b) * TAPS * CHANNELS)
#else
#define FILTER_OF(b) weights
#endif

// The input that lies (dx, dy) from the corner of a window. Padding reads the zeros after the weights:
// behind a branch, loads would not be shared.
HELPER number_vector load_tap(OPERANDS, int b, int2 corner, int dx, int dy, int c) {
    const bool outside = (PADDED || RAGGED(H) || RAGGED(W)) && is_outside(corner.x + dx, corner.y + dy);
    const global stored *window = input + (((long)IMAGE_OF(b) * INPUT_H + corner.y) * INPUT_W + corner.x) * CHANNELS;
    return load_channels(outside ? weights + ZEROS_AT : window + ((long)dy * INPUT_W + dx) * CHANNELS, c);
}

// Inputs lie at constant distances from the first window, so the compiler sees which of them
// neighbouring pixels share, and loads those once. Flattened pixels each have a window of their own.
HELPER void accumulate(OPERANDS, Tile tile, local stored *shared, Sums sums) {
    OVER_FILTER_H for (int y = 0; y < FILTER_H; ++y) {
        OVER_FILTER_W for (int x = 0; x < FILTER_W; ++x) {
            EACH_VECTOR(vector) {
                const int c = clamped_channel(tile.c + vector * VECTOR);
                const number_vector weight = load_channels(FILTER_OF(tile.b) + (y * FILTER_W + x) * CHANNELS, c);
                EACH_ROW(row) {
                    const int2 corner = window_at(tile.h, FLAT_PIXELS ? tile.w + row : tile.w);
                    const int dx = (FLAT_PIXELS ? 0 : row % TILE_W * STRIDE_W) + x * DILATION_W;
                    const int dy = row / TILE_W * STRIDE_H + y * DILATION_H;
                    const number_vector value = load_tap(PASS_OPERANDS, tile.b, corner, dx, dy, c);
                    sums[row][vector] = ADD_TAP(value, weight, sums[row][vector]);
                }
            }
        }
    }
}

#endif
#endif
