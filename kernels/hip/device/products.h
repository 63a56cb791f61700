// What the matmul kernels share: up to three matrices of one type on one input, which may be experts'.
// "Rows" are a matrix's. "Tokens" are the rows of the batch or, for experts, the pairs of a row and a choice.
#pragma once
#include "matrix.h"
#include "prepared.h"
#include "step.h"

namespace baton {

// A null address is one that the matmul does not have.
struct Matmul {
    struct Product {
        Address<const u8> matrix;
        Address<const float> bias;
        Address<float> result;
        u32 rows;
    };

    Address<const u32> tokens;
    Address<const u8> x;
    Address<const float> residual;
    // A single row's experts are in its route, and those of more rows in the grouping.
    Address<const float> route;
    Address<const Grouping> grouping;
    Product products[3];
    Packing packing;
    u32 tokens_an_input;
};

// A workgroup's share: ROWS rows of one matrix, from one matrix after another, and up to TOKENS tokens.
template <u32 ROWS, u32 TOKENS> struct Share {
    const Matmul& matmul;
    Matmul::Product product;
    u32 first_row, first_token, tokens;

    DEVICE Share(const Matmul& matmul, u32 row_tile, u32 token_tile) : matmul(matmul) {
        u32 second = divide_up(matmul.products[0].rows, ROWS);
        u32 third = second + divide_up(matmul.products[1].rows, ROWS);
        product = matmul.products[(row_tile >= second) + (row_tile >= third)];
        first_row = ROWS * (row_tile - (row_tile < second ? 0 : row_tile < third ? second : third));
        u32 expert = 0;
        first_token = TOKENS * token_tile;
        if (TOKENS == 1) {
            tokens = 1;
            if (matmul.route) expert = u32(matmul.route[token_tile]);
        } else if (!matmul.grouping) {
            tokens = least(TOKENS, most(*matmul.tokens, first_token) - first_token);
        } else if (token_tile < matmul.grouping->bundles) {
            Grouping::Entry bundle = (*matmul.grouping)[token_tile];
            expert = bundle.expert, first_token = bundle.first, tokens = bundle.pairs;
        } else {
            tokens = 0;
        }
        u32 padded_rows = divide_up(product.rows, PACKED_ROWS) * PACKED_ROWS;
        product.matrix.at += u64(expert * padded_rows) * matmul.packing.row_bytes;
        if (product.bias) product.bias.at += expert * product.rows;
    }

    // Beyond the last row or token, these give the last again, so that a tile needs no special edge.
    DEVICE Row row(u32 nth) const { return {matmul.packing, product.matrix, least(first_row + nth, product.rows - 1)}; }

    DEVICE u32 token(u32 nth) const {
        u32 index = first_token + least(nth, tokens - 1);
        return TOKENS > 1 && matmul.grouping ? (*matmul.grouping)[index].pair : index;
    }

    template <Kind KIND> DEVICE const u8* input(u32 nth) const {
        u32 row = matmul.tokens_an_input == 1 ? token(nth) : token(nth) / matmul.tokens_an_input;
        return matmul.x + u64(row) * (matmul.packing.cols * (KIND == FLOATS ? u32(sizeof(float)) : PREPARED_BYTES));
    }

    DEVICE void finish(u32 token, u32 nth_row, float sum) const {
        u32 row = first_row + nth_row;
        u64 at = u64(token) * product.rows + row;
        if (row >= product.rows) return;
        if (product.bias) sum += product.bias[row];
        if (matmul.residual) sum += matmul.residual[at];
        product.result[at] = sum;
    }
};

DEVICE int add_dot(int sum, u32x4 a, u32x4 b) {
    UNROLL for (u32 i = 0; i < 4; i++) sum = add_dot(sum, u32(a[i]), u32(b[i]));
    return sum;
}

// Adds the dot products of a group's sides. Where they share their factors, `high` includes `low`.
template <Kind KIND, bool HAS_OFFSET = true> DEVICE float add_scaled(float sum, int low, int high, f32x4 w, f32x4 x) {
    if (HAS_OFFSET) sum = KIND == SIDES ? sum + w.z * x.z + w.w * x.w : sum + w.z * x.y;
    return sum + (KIND == SIDES ? w.x * float(low) + w.y * float(high) : w.x * float(high)) * x.x;
}

template <Kind KIND> DEVICE float add_pieces(float sum, const Piece& w, const Piece& x) {
    if constexpr (KIND == FLOATS) return add_dot(sum, floats_of(w), floats_of(x));
    int low = add_dot(0, w.sides[0], x.sides[0]), high = add_dot(KIND == SIDES ? 0 : low, w.sides[1], x.sides[1]);
    return add_scaled<KIND>(sum, low, high, w.factors, x.factors);
}

}  // namespace baton
