// Writes a kernel's values to its Output. `interface` in kernels/gpu has the forms' layouts.
//
// A lane has 8 values, and four neighbouring lanes a group. Every lane of a wave must take part.
#pragma once
#include "pieces.h"
#include "reduce.h"

namespace baton {

DEVICE float inverse_of(float scale) { return scale < 1e-37f ? 0 : reciprocal(scale); }

// Gives what rounding has left over. A lane without values has no `pieces`.
DEVICE Eight store_piece(u8* pieces, u32 first, Eight exact, float scale) {
#pragma clang fp contract(off)
    Eight codes = CODE_WORDS == 2 ? __builtin_elementwise_rint(exact) : each_as<float>(each_as<f16>(exact));
    float side = across<Sum, 2>(add_dot(0, codes, Eight(1))), other = from_neighbour<2>(side);
    if (pieces) {
        u8* piece = pieces + first / GROUP * sizeof(Piece);
        if (CODE_WORDS == 2) store(piece + first % GROUP, to_bytes(each_as<int>(codes)));
        else store(piece + 2 * (first % GROUP), crossed(each_as<f16>(codes)));
        if (first % GROUP == 0) store(piece + 16 * CODE_WORDS, f32x4{1, side + other, side, other} * scale);
    }
    return exact - codes;
}

// The values from `first` in a row of `width`. A lane has none where that is not below `end`.
struct Emitter {
    const Output& to;
    Form form;
    // Prepared rows have `cols`.
    u32 width, cols;

    DEVICE Eight with_residual(u32 row, u32 first, u32 end, Eight values) const {
#pragma clang fp contract(off)
        return to.residual ? values + load_eight(to.residual + u64(row) * width, first, end) : values;
    }

    // A kernel that cannot make halves of whole rows has no `row_scale`. With IS_WHOLE, no row ends within 8 values.
    template <bool IS_WHOLE> DEVICE void emit(u32 row, u32 first, u32 end, Eight values, const float* row_scale) const {
        bool is_real = first < end;
        if (IS_WHOLE) end = is_real ? first + 8 : first;
        u64 start = u64(row) * width;
        values = with_residual(row, first, end, values);
        if (to.result) store_eight(to.result + start, first, end, values);
        if (to.norm) {
            float squares = across<Sum, 4>(add_dot(0, values, values));
            if (is_real) {
                if (first % GROUP == 0) to.squares[(start + first) / GROUP] = squares;
                values *= load<Eight>(to.norm + first);
                if (to.scaled) store(to.scaled + start + first, values);
            }
        }
        if (form == FORM_FLOATS) return;
        u32 at = first % cols;
        u8* prepared = is_real ? to.prepared + 3 * (start + (first - at)) : nullptr;
        if (row_scale && form == FORM_ROW_HALVES) {
            if (is_real) store(prepared + 2 * at, crossed(each_as<f16>(values * inverse_of(*row_scale))));
            if (is_real && at == 0) store(prepared + 2 * cols, *row_scale);
            return;
        }
        // What rounding leaves over is at most half a step.
        constexpr float FINER = 254;
        float scale = bits_as<float>(across<Highest, 4>(magnitude_bits(values))) * (1.0f / 127);
        values *= inverse_of(scale);
        ROLLED for (u32 plane = 0; plane < (form == FORM_BYTE_PAIRS ? 2 : 1); plane++) {
            values = store_piece(is_real ? prepared + plane * (3 * cols / 2) : nullptr, at, values, scale) * FINER;
            scale *= 1 / FINER;
        }
    }
};

}  // namespace baton
