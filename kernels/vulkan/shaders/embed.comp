#version 460
// Decodes each token's row of a table. A lane has 8 values; y is the row of the batch.

#include "prelude.glsl"
#include "batch.glsl"
#include "weights.glsl"

layout(push_constant) uniform Arguments {
    Address batch;
    Address scratch;
    Address table;
    Address result;
    uint cols;
    // The tokens that this part of the table holds.
    uint first_token;
    uint tokens;
} args;

void main() {
    open_codebook(args.scratch);
    uint row = gl_WorkGroupID.y, first = 8 * (gl_WorkGroupID.x * LANES + lane_index());
    if (row >= batch_rows(args.batch) || first >= args.cols) return;
    uint token = token_of(args.batch, row) - args.first_token;
    if (token >= args.tokens) return;
    Eight values = load_values(tile_of(args.table, token, args.cols), token % PACKED_ROWS, first);
    store_floats(float_row(args.result, row, args.cols), first, args.cols, values);
}
