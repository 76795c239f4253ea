/* Tiling heuristics in C: one JSON request a line on standard input, one reply a line on standard output. */
#define _POSIX_C_SOURCE 200809L
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { ROWS_PER_THREAD = 4, COLUMNS_PER_THREAD = 8, THREADS_PER_ROW = 16 };

/* The text of the first value under `key`, or "". Enough for flat requests, whose layer comes before
   their target; a real compiler would use its own JSON library. */
static const char *value_of(const char *json, const char *key) {
    while ((json = strchr(json, '"'))) {
        const char *start = ++json;
        for (; *json != '"'; json++) {
            if (*json == '\\') json++;
            if (!*json) return "";
        }
        size_t length = (size_t)(json++ - start);
        json += strspn(json, " \t");
        if (*json == ':' && length == strlen(key) && !strncmp(start, key, length))
            return json + 1 + strspn(json + 1, " \t");
    }
    return "";
}

static long extent(const char *request, const char *key) { return strtol(value_of(request, key), NULL, 10); }

static int has_op(const char *request, const char *quoted_op) {
    return !strncmp(value_of(request, "op"), quoted_op, strlen(quoted_op));
}

/* Halves a power of two until it is no larger than the loop. */
static long fitted(long size, long loop) {
    while (size > 1 && size > loop) size /= 2;
    return size;
}

/* Each thread keeps a block of outputs in registers: some rows by one vector of columns. */
static void reply_with_block(const char *row_loop, long rows, const char *column_loop, long columns) {
    long row_tile = fitted(ROWS_PER_THREAD, rows), column_tile = fitted(COLUMNS_PER_THREAD, columns);
    printf("{\"config\": {\"workgroup\": [%ld, 1, 1], \"thread_tile\": {\"%s\": %ld, \"%s\": %ld}}, "
           "\"rule\": \"c.block\", \"why\": \"%ld x %ld outputs a thread\"}\n",
           fitted(THREADS_PER_ROW, columns / column_tile), row_loop, row_tile, column_loop, column_tile,
           row_tile, column_tile);
}

static void reply(const char *request) {
    if (has_op(request, "\"matmul\""))
        reply_with_block("m", extent(request, "m"), "n", extent(request, "n"));
    else if (has_op(request, "\"conv2d\""))
        reply_with_block("ow", extent(request, "width"), "oc", extent(request, "filters"));
    else if (has_op(request, "\"depthwise\"") || has_op(request, "\"add\""))
        reply_with_block("ow", extent(request, "width"), "oc", extent(request, "channels"));
    else
        puts("{\"unsupported\": \"no rule for this op\"}");
}

int main(void) {
    char *request = NULL;
    size_t capacity = 0;
    while (getline(&request, &capacity, stdin) > 0) {
        reply(request);
        fflush(stdout);
    }
    free(request);
    return 0;
}
