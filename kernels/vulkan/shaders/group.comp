#version 460
// Sorts a route's pairs by expert, and cuts each expert's into bundles: a counting sort in one workgroup.
//
// The order within an expert is left to chance, and no result depends on it.

#extension GL_KHR_memory_scope_semantics : require

#include "prelude.glsl"
#include "generated/group.glsl"
#include "step.glsl"
#include "grouping.glsl"

// Each expert's count of pairs, and then the entry for its next one.
shared uint cursors[MOST_EXPERTS];
shared uvec2 of_subgroup[SUBGROUPS];

// Moves on the cursor of the pair's expert, and gives where it was.
uint count(uint pair) {
    uint expert = uint(load_float(args.route, pair + pair / args.chosen * args.chosen));
    return atomicAdd(cursors[expert], 1, gl_ScopeWorkgroup, gl_StorageSemanticsNone, gl_SemanticsRelaxed);
}

// The sum over the lanes before this one.
uvec2 sum_before(uvec2 own) {
    uvec2 before = subgroupExclusiveAdd(own);
    if (gl_SubgroupInvocationID == SUBGROUP - 1) of_subgroup[gl_SubgroupID] = before + own;
    barrier();
    for (uint i = 0; i < gl_SubgroupID; i++) before += of_subgroup[i];
    return before;
}

void main() {
    uint lane = lane_index(), pairs = step_rows(args.step) * args.chosen;
    uint each = divide_up(args.experts, LANES), first = lane * each, end = min(first + each, args.experts);
    for (uint e = first; e < end; e++) cursors[e] = 0;
    barrier();
    for (uint pair = lane; pair < pairs; pair += LANES) count(pair);
    barrier();

    // Pairs and bundles.
    uvec2 own = uvec2(0);
    for (uint e = first; e < end; e++) own += uvec2(cursors[e], divide_up(cursors[e], args.bundle_pairs));
    uvec2 next = sum_before(own);
    for (uint e = first; e < end; e++) {
        uint own_pairs = cursors[e];
        cursors[e] = next.x;
        for (uint done = 0; done < own_pairs; done += args.bundle_pairs) {
            uint entry = grouping_entry(next.y++);
            store4(args.grouping, entry + 4, e);
            store8(args.grouping, entry + 8, uvec2(next.x + done, min(args.bundle_pairs, own_pairs - done)));
        }
        next.x += own_pairs;
    }
    if (lane == LANES - 1) store4(args.grouping, 0, next.y);
    barrier();

    for (uint pair = lane; pair < pairs; pair += LANES) store4(args.grouping, grouping_entry(count(pair)), pair);
}
