// Preloaded into pocld, it gives PoCL's CPU the traits of other drivers. The names are OpenCL's.

#define _GNU_SOURCE
#include <dlfcn.h>
#include <stdint.h>
#include <stdlib.h>
#include <string.h>

enum {
    OUT_OF_RESOURCES = -5,
    KERNEL_ARG_INFO_NOT_AVAILABLE = -19,
    INVALID_WORK_GROUP_SIZE = -54,
    DEVICE_TYPE_GPU = 4,
    DEVICE_TYPE = 0x1000,
    DEVICE_VENDOR = 0x102C,
    DEVICE_MAX_NUM_SUB_GROUPS = 0x105C,
    KERNEL_FUNCTION_NAME = 0x1190,
    DEVICE_COMPUTE_CAPABILITY_MAJOR_NV = 0x4000,
    DEVICE_COMPUTE_CAPABILITY_MINOR_NV,
    DEVICE_WARP_SIZE_NV = 0x4003,
};

#define REAL(function) ((__typeof__(&function))dlsym(RTLD_NEXT, #function))
#define ANSWER(type, ...) answer(&(type){__VA_ARGS__}, sizeof(type), value, size)

int clGetKernelInfo(void *kernel, unsigned name, size_t room, void *value, size_t *size);

static int is(const char *driver) { return !strcmp(getenv("OTHER_DRIVER"), driver); }

static int answer(const void *known, size_t bytes, void *value, size_t *size) {
    if (value) memcpy(value, known, bytes);
    if (size) *size = bytes;
    return 0;
}

int clGetDeviceInfo(void *device, unsigned name, size_t room, void *value, size_t *size) {
    if (name == DEVICE_TYPE) return ANSWER(uint64_t, DEVICE_TYPE_GPU);
    if (name == DEVICE_MAX_NUM_SUB_GROUPS) return ANSWER(unsigned, is("mali") ? 256 : 0);
    if (is("hopper")) switch (name) {
        case DEVICE_VENDOR: return ANSWER(char[19], "NVIDIA Corporation");
        case DEVICE_COMPUTE_CAPABILITY_MAJOR_NV: return ANSWER(unsigned, 9);
        case DEVICE_COMPUTE_CAPABILITY_MINOR_NV: return ANSWER(unsigned, 0);
        case DEVICE_WARP_SIZE_NV: return ANSWER(unsigned, 32);
    }
    return REAL(clGetDeviceInfo)(device, name, room, value, size);
}

int clGetKernelArgInfo(void *kernel, unsigned index, unsigned name, size_t room, void *value, size_t *size) {
    if (is("mali")) return KERNEL_ARG_INFO_NOT_AVAILABLE;
    return REAL(clGetKernelArgInfo)(kernel, index, name, room, value, size);
}

// A kernel called `narrow` can have 8 threads. Each third launch of `hungry` finds no room.
int clEnqueueNDRangeKernel(void *queue, void *kernel, unsigned axes, const size_t *offset, const size_t *global,
                           const size_t *local, unsigned waits, void *waited_for, void *event) {
    static int hungry_launches;
    char name[256] = "";
    clGetKernelInfo(kernel, KERNEL_FUNCTION_NAME, sizeof name, name, NULL);
    if (is("timerless") && !strcmp(name, "empty")) return OUT_OF_RESOURCES;
    if (!strcmp(name, "narrow") && local[0] > 8) return INVALID_WORK_GROUP_SIZE;
    if (!strcmp(name, "hungry") && ++hungry_launches % 3 == 0) return OUT_OF_RESOURCES;
    return REAL(clEnqueueNDRangeKernel)(queue, kernel, axes, offset, global, local, waits, waited_for, event);
}
