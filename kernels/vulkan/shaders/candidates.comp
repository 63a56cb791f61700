#version 460
// Finds the largest logits of one share (x) of a selected row (y). `kernels/gpu/src/candidates.rs` has the layout.
//
// A workgroup is one subgroup. Each lane keeps the largest of its own in order, and then they give them up in turn.

#include "prelude.glsl"
#include "generated/candidates.glsl"
#include "step.glsl"

uint rank_of(uint bits) {
    if ((bits & 0x7F800000u) == 0x7F800000u) return 0xFFFFFFFFu;
    return bits >= 0x80000000u ? ~bits : bits | 0x80000000u;
}

// Each a rank and its token.
uvec2 best[CANDIDATES_A_SHARE];

void insert(uvec2 entry) {
    [[unroll]] for (uint i = 0; i < CANDIDATES_A_SHARE; i++) {
        uvec2 held = best[i];
        bool is_better = entry.x > held.x;
        best[i] = is_better ? entry : held;
        entry = is_better ? held : entry;
    }
}

void main() {
    const uint BATCH = 8, STRIDE = CANDIDATE_SHARES * LANES;
    uint share = gl_WorkGroupID.x, row = gl_WorkGroupID.y;
    if (row >= step_selected(args.step)) return;
    Address logits = float_row(args.logits, row, args.width);

    [[unroll]] for (uint i = 0; i < CANDIDATES_A_SHARE; i++) best[i] = uvec2(0);
    for (uint first = share + CANDIDATE_SHARES * lane_index(); first < args.width; first += BATCH * STRIDE) {
        uint bits[BATCH];
        [[unroll]] for (uint i = 0; i < BATCH; i++) {
            bits[i] = load4(logits, 4 * min(first + i * STRIDE, args.width - 1));
        }
        [[unroll]] for (uint i = 0; i < BATCH; i++) {
            uint token = first + i * STRIDE;
            insert(uvec2(token < args.width ? rank_of(bits[i]) : 0, token));
        }
    }

    for (uint place = 0; place < CANDIDATES_A_SHARE; place++) {
        uint winner = subgroupMin(best[0].x == subgroupMax(best[0].x) ? lane_index() : LANES);
        if (winner == lane_index()) {
            store8(args.result, 8 * ((row * CANDIDATE_SHARES + share) * CANDIDATES_A_SHARE + place), best[0]);
            [[unroll]] for (uint i = 1; i < CANDIDATES_A_SHARE; i++) best[i - 1] = best[i];
            best[CANDIDATES_A_SHARE - 1] = uvec2(0);
        }
    }
}
