#version 460
// Chooses a row's experts. A workgroup is one subgroup and has one row (x); a lane has every LANES-th expert.

#include "prelude.glsl"
#include "generated/route.glsl"
#include "step.glsl"

shared float scores[MOST_EXPERTS];
// Zero once the expert is taken.
shared uint ranks[MOST_EXPERTS];
shared uint taken[MOST_CHOSEN];

// In the order of the floats, and above zero even for NaN.
uint rank_of(float value) {
    uint bits = floatBitsToUint(value), magnitude = bits & 0x7FFFFFFFu;
    return bits == magnitude ? 0x80000000u + magnitude : 0x80000000u - magnitude;
}

void score(Address logits) {
    float highest = -3e38, total = 0.0;
    for (uint e = lane_index(); e < args.experts; e += LANES) {
        scores[e] = load_float(logits, e);
        highest = max(highest, scores[e]);
    }
    highest = subgroupMax(highest);
    for (uint e = lane_index(); e < args.experts; e += LANES) total += exp(scores[e] - highest);
    total = subgroupAdd(total);
    for (uint e = lane_index(); e < args.experts; e += LANES) {
        float logit = scores[e];
        scores[e] = args.is_softmax != 0 ? exp(logit - highest) / total : sigmoid(logit);
        if (args.bias != 0) logit = scores[e] + load_float(args.bias, e);
        ranks[e] = rank_of(logit);
    }
}

void take_best(uint place) {
    uint best = 0, rank = 0;
    for (uint e = lane_index(); e < args.experts; e += LANES) {
        if (ranks[e] > rank) best = e;
        rank = max(rank, ranks[e]);
    }
    best = subgroupMin(rank == subgroupMax(rank) ? best : MOST_EXPERTS);
    if (best % LANES == lane_index()) {
        ranks[best] = 0;
        taken[place] = best;
    }
}

void main() {
    uint row = gl_WorkGroupID.x;
    if (row >= step_rows(args.step)) return;
    score(float_row(args.logits, row, args.experts));
    for (uint place = 0; place < args.chosen; place++) take_best(place);
    barrier();

    float sum = 0.0;
    for (uint place = lane_index(); place < args.chosen; place += LANES) sum += scores[taken[place]];
    sum = args.normalises != 0 ? subgroupAdd(sum) + 1e-20 : 1.0;
    Address result = float_row(args.result, row, 2 * args.chosen);
    for (uint place = lane_index(); place < args.chosen; place += LANES) {
        store_float(result, place, float(taken[place]));
        store_float(result, args.chosen + place, scores[taken[place]] / sum * args.scale);
    }
}
