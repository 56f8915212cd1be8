// The few driver calls that vidpack makes itself, for STAND_IN_GPUS cards.
#include <fcntl.h>
#include <stdlib.h>
#include <string.h>
#include <sys/file.h>

static int setting(const char* name, int usual) { return getenv(name) ? atoi(getenv(name)) : usual; }
static int gpus(void) { return setting("STAND_IN_GPUS", 1); }

// Exclusive-process mode: a context is a lock on the file STAND_IN_EXCLUSIVE.
static int is_taken(void) {
    static int lock = -1;
    const char* path = getenv("STAND_IN_EXCLUSIVE");
    if (path && lock < 0) lock = open(path, O_CREAT | O_RDWR | O_CLOEXEC, 0600);
    return path && flock(lock, LOCK_EX | LOCK_NB);
}

int contexts;  // a bit for each GPU that has one in this process

static int is_full(int number) {
    const char* full = getenv("STAND_IN_FULL");
    return full && strchr(full, '0' + number);
}

int cuInit(void) {
    if (getenv("STAND_IN_MUST_NOT_START")) abort();
    return gpus() ? 0 : 100;
}
int cuDriverGetVersion(int* version) { return *version = setting("STAND_IN_CUDA", 13000), 0; }
int cuDeviceGetAttribute(int* value, int attribute) {
    const int capability = setting("STAND_IN_CAPABILITY", 90);
    return *value = attribute == 75 ? capability / 10 : attribute == 76 ? capability % 10 : 0, 0;
}
int cuGetErrorString(int status, const char** text) {
    return !(*text = status == 2 ? "out of memory" : status == 46 ? "busy" : "the driver is broken");
}
int cuDeviceGetCount(int* count) { return *count = gpus(), 0; }
int cuDeviceGet(int* handle, int number) { return *handle = number, 0; }
int cuDevicePrimaryCtxSetFlags_v2(void) { return 0; }
int cuDevicePrimaryCtxRetain(void** context, int number) {
    if (is_full(number) || is_taken()) return is_full(number) ? 2 : 46;
    return contexts |= 1 << number, 0;
}
int cuMemHostRegister_v2(void) { return setting("STAND_IN_NO_PINNING", 0); }
int cuMemHostUnregister(void) { return 0; }
int cuCtxSetCurrent(void) { return 0; }
int cuCtxPushCurrent_v2(void) { return 0; }
int cuCtxPopCurrent_v2(void) { return 0; }
int cuThreadExchangeStreamCaptureMode(void) { return 0; }
int cuCtxGetCurrent(void) { return 0; }
int cuCtxRecordEvent(void) { return setting("STAND_IN_CUDA", 13000) < 12050; }
int cuDeviceGetName(char* name) { return !strcpy(name, "Stand-in"); }
int cuMemGetInfo_v2(size_t* free, size_t* total) { return *free = *total = 1ul << 33, 0; }
int cuvidParseVideoData(void) { abort(); }  // nvcuvid.py decodes
int cuvidGetDecoderCaps(unsigned* capabilities) {
    return capabilities[6] = setting("STAND_IN_ENGINES", 1) << 8 | 1, 0;
}
