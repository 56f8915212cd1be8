// Repeats each pixel FACTOR times along both axes. A thread gathers one word of RUN items from a
// source row, and writes it to FACTOR output rows. INPUT is an integer type of the items' size.
#include "ops_frames.cuh"

#ifndef FACTOR
#define FACTOR 2
#endif
// The channels that are interleaved in an output row: 1 for planes.
#ifndef CHANNELS
#define CHANNELS 1
#endif
#ifndef RUN
#define RUN 16
#endif

struct UpsampleJob {
    Frames source, target;
    Batch batch;
    i64 run_step;
    u32 planes, height, runs_per_row;
};

__device__ __forceinline__ i64 source_offset(const Frames& source, u32 run, u32 item) {
    // The first two cases let the compiler see which items share a load or a division.
    if (CHANNELS == 1 && RUN % FACTOR == 0)
        return (run * (RUN / FACTOR)) * source.column + (item / FACTOR) * source.column;
    if (CHANNELS % RUN == 0) {
        const u32 first = run * RUN;
        return (first / CHANNELS / FACTOR) * source.column + (first % CHANNELS) * source.channel +
               item * source.channel;
    }
    const u32 index = run * RUN + item;
    return (index / CHANNELS / FACTOR) * source.column + (index % CHANNELS) * source.channel;
}

extern "C" __global__ void __launch_bounds__(THREADS) upsample_nearest(const UpsampleJob job) {
    const u32 frame = frame_of_block();
    const u32 index = blockIdx.x * THREADS + threadIdx.x;
    const u32 line = index / job.runs_per_row;
    const u32 plane = line / job.height;
    if (frame >= job.batch.frames || plane >= job.planes) return;
    const u32 run = index - line * job.runs_per_row, y = line - plane * job.height;
    const Frames &source = job.source, &target = job.target;

    const char* from = start_of(source, job.batch, frame) + plane * source.channel + y * source.row;
    INPUT items[RUN];
#pragma unroll
    for (u32 item = 0; item < RUN; ++item)
        items[item] = *(const INPUT*)(from + source_offset(source, run, item));

    char* to = start_of(target, job.batch, frame) + plane * target.channel +
               y * FACTOR * target.row + run * job.run_step;
#pragma unroll 8
    for (int copy = 0; copy < FACTOR; ++copy) write_word<RUN>(to + copy * target.row, items);
}
