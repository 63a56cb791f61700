// Decodes each row's (y) entry of the table. A lane has one group.
#pragma once
#include "pieces.h"
#include "step.h"

namespace baton {

constexpr u32 EMBED_LANES = 64;

template <class Format> DEVICE void embed_group(const Embed& a, u32 token, u32 group, float* result) {
    const u8* tile = Format::tile_of(a.table, token, a.cols);
    if constexpr (Format::IS_FLOAT) {
        ROLLED for (u32 first = GROUP * group; first < least(GROUP * (group + 1), a.cols); first += 8) {
            Raw raw = fetch_floats<Format, false>(tile, token % PACKED_ROWS, first, a.cols);
            store_eight(result, first, a.cols, floats_of(Format{}, raw));
        }
    } else {
        Codes codes = decode_group<Format>(Format::fetch(tile, token % PACKED_ROWS, 0, group), group, a.scratch);
        UNROLL for (u32 i = 0; i < 4; i++) {
            store(result + GROUP * group + 8 * i,
                  from_bytes(codes.eight(i)) * codes.scales[i / 2] + codes.offsets[i / 2]);
        }
    }
}

DEVICE void embed(const Embed& a, Workgroup workgroup) {
    u32 group = workgroup.x * EMBED_LANES + lane();
    if (workgroup.y >= a.step->rows || GROUP * group >= a.cols) return;
    u32 token = (*a.step)[workgroup.y].token;
    float* result = a.result + u64(workgroup.y) * a.cols;
#define EMBED(Format, ...) \
    if (a.fixed.dtype == Format::ID) return embed_group<Format>(a, token, group, result);
    EACH_FORMAT(EMBED)
}

}  // namespace baton
