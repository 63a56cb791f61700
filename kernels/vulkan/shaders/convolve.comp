#version 460
// A causal convolution. A lane has one element (x) through the rows of one tile (y), with its past in registers.
//
// A page holds a row of the input for each tap but one, the oldest first. Only a sequence's first tile needs them, so
// it also writes the new ones, and no other workgroup touches its part of the page.

#include "prelude.glsl"
#include "batch.glsl"
#include "view.glsl"

layout(constant_id = 5) const uint TAPS = 4;

const uint PAST = TAPS - 1;

layout(push_constant) uniform Arguments {
    Address batch;
    View x;
    Address weight;
    // Zero for none.
    Address bias;
    Address result;
    Address pool[4];
    uint pages_in_part;
    uint state_group;
    uint width;
} args;

#include "pool.glsl"

void main() {
    uint element = gl_WorkGroupID.x * LANES + lane_index(), tile = gl_WorkGroupID.y;
    if (tile >= batch_tiles(args.batch) || element >= args.width) return;
    uint first = first_row_of_tile(args.batch, tile), sequence_rows = rows_from_tile(args.batch, tile);
    Address page = page_in_pool(load4(table_of(args.batch, first, args.state_group), 0), 4 * PAST * args.width);

    float taps[TAPS], inputs[TAPS], bias = 0.0;
    if (args.bias != 0) bias = load_float(args.bias, element);
    [[unroll]] for (uint i = 0; i < TAPS; i++) taps[i] = load_float(args.weight, element * TAPS + i);
    [[unroll]] for (uint i = 0; i < PAST; i++) {
        if (sequence_rows == 0) inputs[i] = view_float(args.x, first - PAST + i, args.width, element);
        else if (position_of(args.batch, first) == 0) inputs[i] = 0.0;
        else inputs[i] = load_float(page, i * args.width + element);
    }

    uint end = first + rows_of_tile(args.batch, tile);
    for (uint row = first; row < end; row++) {
        inputs[PAST] = view_float(args.x, row, args.width, element);
        float sum = bias;
        [[unroll]] for (uint i = 0; i < TAPS; i++) sum = fma(inputs[i], taps[i], sum);
        store_float(float_row(args.result, row, args.width), element, sum * sigmoid(sum));
        [[unroll]] for (uint i = 0; i < PAST; i++) inputs[i] = inputs[i + 1];
    }

    if (sequence_rows == 0) return;
    uint last = first + sequence_rows;
    [[unroll]] for (uint i = 0; i < PAST; i++) {
        if (last > end) inputs[i] = view_float(args.x, last - PAST + i, args.width, element);
        store_float(page, i * args.width + element, inputs[i]);
    }
}
