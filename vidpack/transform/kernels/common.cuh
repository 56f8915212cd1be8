// Shared by every kernel. No CUDA header is included, so that compiling needs only NVRTC.
#pragma once

typedef unsigned char u8;
typedef unsigned short u16;
typedef unsigned int u32;
typedef long long i64;

struct f16 {
    u16 bits;
};

__device__ __forceinline__ float load(const u8* at) { return *at; }
__device__ __forceinline__ float load(const u16* at) { return *at; }
__device__ __forceinline__ float load(const float* at) { return *at; }
__device__ __forceinline__ double load(const double* at) { return *at; }
__device__ __forceinline__ float load(const f16* at) {
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"(at->bits));
    return value;
}

// Every store rounds to the nearest value, ties to even; uint8 saturates.
__device__ __forceinline__ void store(float* at, float value) { *at = value; }
__device__ __forceinline__ void store(double* at, double value) { *at = value; }
__device__ __forceinline__ void store(u8* at, float value) {
    *at = (u8)__float2int_rn(fminf(fmaxf(value, 0.0f), 255.0f));
}
__device__ __forceinline__ void store(f16* at, float value) {
    u16 bits;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(bits) : "f"(value));
    at->bits = bits;
}
