// Finds the largest logits of one share (x) of a selected row (y). `candidates.rs` in kernels/gpu has the layout.
//
// A workgroup is one wave. Each lane keeps the largest of its own in order, and then they give them up in turn.
#pragma once
#include "reduce.h"
#include "step.h"

namespace baton {

DEVICE u32 rank_of(u32 bits) { return (bits & 0x7F800000) == 0x7F800000 ? ~0u : bits >> 31 ? ~bits : bits | 1u << 31; }

DEVICE void candidates(const Candidates& a, Workgroup workgroup) {
    constexpr u32 BATCH = 8, STRIDE = CANDIDATE_SHARES * WAVE;
    u32 share = workgroup.x, row = workgroup.y;
    if (row >= a.step->selected) return;
    const float* logits = a.logits + u64(row) * a.width;

    // Each a rank and its token.
    u32x2 best[CANDIDATES_A_SHARE] = {};
    ROLLED for (u32 first = share + CANDIDATE_SHARES * lane(); first < a.width; first += BATCH * STRIDE) {
        u32 bits[BATCH];
        UNROLL for (u32 i = 0; i < BATCH; i++) bits[i] = load<u32>(logits + least(first + i * STRIDE, a.width - 1));
        keep_order();
        UNROLL for (u32 i = 0; i < BATCH; i++) {
            u32 token = first + i * STRIDE;
            u32x2 entry = {token < a.width ? rank_of(bits[i]) : 0, token};
            UNROLL for (u32x2& held : best) {
                u32x2 before = held;
                held = entry.x > before.x ? entry : before;
                entry = entry.x > before.x ? before : entry;
            }
        }
    }

    ROLLED for (u32 place = 0; place < CANDIDATES_A_SHARE; place++) {
        bool is_highest = best[0].x == across<Highest, WAVE>(u32(best[0].x));
        if (across<Highest, WAVE>(is_highest ? lane() : 0) != lane()) continue;
        store(a.result + 8 * ((row * CANDIDATE_SHARES + share) * CANDIDATES_A_SHARE + place), best[0]);
        UNROLL for (u32 i = 1; i < CANDIDATES_A_SHARE; i++) best[i - 1] = best[i];
        best[CANDIDATES_A_SHARE - 1] = 0;
    }
}

}  // namespace baton
