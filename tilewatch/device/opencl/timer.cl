// The timer's own kernels. None of them is part of a time.

// Asked to describe arguments, as pocld asks it, NVIDIA's compiler fails on a kernel that has none.
kernel void empty(int unused) {}

// Fills the caches with junk. It only reads: a dirty line would be written back during the next kernel.
kernel void sweep(global char *junk, long bytes_per_thread) {
    char seen = 0;
    for (long at = 0; at < bytes_per_thread; at += SECTOR_BYTES)
        seen |= junk[get_global_id(0) * bytes_per_thread + at];
    if (seen) *junk = 0;
}

#ifdef __x86_64__
#ifdef __CLFLUSHOPT__
#define FLUSH_LINE "clflushopt (%0)"
#else
#define FLUSH_LINE "clflush (%0)"
#endif
#define LINE_BYTES 64

// Takes one buffer out of every cache.
kernel void flush(global char *data, long bytes) {
    long first = get_global_id(0) * FLUSH_BYTES_PER_THREAD;
    for (long at = first; at < first + FLUSH_BYTES_PER_THREAD && at < bytes; at += LINE_BYTES)
        __asm__ volatile(FLUSH_LINE : : "r"(data + at) : "memory");
    __asm__ volatile("mfence" : : : "memory");
}
#endif
