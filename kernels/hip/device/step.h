// The step's table and the experts' grouping, as `step_table.rs` and `experts.rs` in kernels/gpu define them.
#pragma once
#include "platform.h"

namespace baton {

// The most rows of one sequence in a tile.
constexpr u32 TILE_ROWS = 32;

struct Step {
    struct Entry {
        // Of row `i`.
        u32 token, position, tables, table_len;
        u32 selected_row;
        // Of tile `i`. Only a sequence's first tile has its `sequence_rows`.
        u32 first_row, tile_rows, sequence_rows;
    };

    u32 rows, selected, tiles, padding;

    DEVICE const Entry& operator[](u32 i) const { return reinterpret_cast<const Entry*>(this + 1)[i]; }

    DEVICE const u32* pages(u32 row, u32 group) const {
        return reinterpret_cast<const u32*>(this) + (*this)[row].tables + group * (*this)[row].table_len;
    }
};

struct Grouping {
    struct Entry {
        u32 pair;
        // Of bundle `i`.
        u32 expert, first, pairs;
    };

    u32 bundles, padding[3];

    DEVICE Entry& operator[](u32 i) { return reinterpret_cast<Entry*>(this + 1)[i]; }
    DEVICE const Entry& operator[](u32 i) const { return reinterpret_cast<const Entry*>(this + 1)[i]; }
};

}  // namespace baton
