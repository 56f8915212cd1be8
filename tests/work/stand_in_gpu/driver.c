// The few driver calls that vidpack makes itself, for STAND_IN_GPUS cards with one NVDEC each.
#include <stdlib.h>
#include <string.h>

static int gpus(void) { return atoi(getenv("STAND_IN_GPUS")); }

static int is_full(int number) {
    const char* full = getenv("STAND_IN_FULL");
    return full && strchr(full, '0' + number);
}

int cuInit(void) { return gpus() ? 0 : 100; }
int cuGetErrorString(int status, const char** text) {
    return !(*text = status == 2 ? "out of memory" : "the driver is broken");
}
int cuDeviceGetCount(int* count) { return *count = gpus(), 0; }
int cuDeviceGet(int* handle, int number) { return *handle = number, 0; }
int cuDevicePrimaryCtxSetFlags_v2(void) { return 0; }
int cuDevicePrimaryCtxRetain(void** context, int number) { return is_full(number) ? 2 : 0; }
int cuCtxSetCurrent(void) { return 0; }
int cuDeviceGetName(char* name) { return !strcpy(name, "Stand-in"); }
int cuMemGetInfo_v2(size_t* free, size_t* total) { return *free = *total = 1ul << 33, 0; }
int cuvidGetDecoderCaps(unsigned* capabilities) { return capabilities[6] = 0x101, 0; }
