// Decodes each row's (y) entry of the table. A lane has 8 values.
#pragma once
#include "matrix.h"
#include "step.h"

namespace baton {

constexpr u32 EMBED_LANES = 64;

struct Embed {
    Address<const Step> step;
    Address<const u8> table;
    Address<float> result;
    Packing packing;
};

DEVICE void embed(const Embed& a, Workgroup workgroup) {
    u32 nth = workgroup.x * EMBED_LANES + lane(), cols = a.packing.cols;
    if (workgroup.y >= a.step->rows || 8 * nth >= cols) return;
    Row row(a.packing, a.table, (*a.step)[workgroup.y].token);
    Eight values = row.has_floats() ? floats_of(row.any_piece<FLOATS>(nth))
                                    : values_of(row.any_piece<GROUPS, SIDES>(nth / 4), nth % 4);
    store_eight(a.result + u64(workgroup.y) * cols, 8 * nth, cols, values);
}

}  // namespace baton
