#version 460
// Joins attentions over shares of the context, each by its softmax's total.
//
// A workgroup has one group of values (x) of one row (y). A subgroup has 8 of them, and its lanes share out the splits.

#include "prelude.glsl"
#include "generated/merge.glsl"
#include "output.glsl"
#include "softmax.glsl"
#include "step.glsl"

shared Eight merged[SUBGROUPS];

void main() {
    uint row = gl_WorkGroupID.y, start = GROUP * gl_WorkGroupID.x;
    if (row >= step_rows(args.step)) return;
    uint first = min(start + 8 * gl_SubgroupID, args.width - 8);

    float highest = LOWEST, total = 0.0;
    Eight sum = Eight(0.0);
    for (uint split = gl_SubgroupInvocationID; split < args.splits; split += SUBGROUP) {
        uint at = (row * args.splits + split) * args.width + first;
        float log_total = load_float(args.log_totals, at / args.head_dim);
        Eight partial = load_floats(args.partials, at, 0);
        float higher = max(highest, log_total), kept = exp2(highest - higher), weight = exp2(log_total - higher);
        // A split without positions has written no result.
        if (log_total == LOWEST) continue;
        sum = sum * kept + partial * weight;
        total = total * kept + weight;
        highest = higher;
    }
    float kept = exp2(highest - subgroupMax(highest)), factor = kept / subgroupAdd(total * kept);
    sum = Eight(subgroupAdd(sum[0] * factor), subgroupAdd(sum[1] * factor));
    if (subgroupElect()) merged[gl_SubgroupID] = sum;
    barrier();

    first = start + 8 * lane_index();
    if (lane_index() < SUBGROUPS && first < args.width) {
        emit(args.to, args.width, args.cols, row, first, args.width, merged[lane_index()], 1.0);
    }
}
