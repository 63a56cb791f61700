#version 460
// Decodes each token's row of a table. A lane has one group; y is the row of the batch.

#include "prelude.glsl"
#include "generated/embed.glsl"
#include "step.glsl"
#include "weights.glsl"

void main() {
    open_codebook(args.scratch);
    uint row = gl_WorkGroupID.y, group = gl_WorkGroupID.x * LANES + lane_index();
    if (row >= step_rows(args.step) || GROUP * group >= args.cols) return;
    uint token = token_of(args.step, row) - args.first_token, in_tile = token % PACKED_ROWS;
    if (token >= args.tokens) return;

    Address tile = tile_of(args.table, token, args.cols);
    Group decoded;
    if (!IS_FLOAT) decoded = decode(fetch(tile, in_tile, 0, group), in_tile, group);
    for (uint nth = 0, first = GROUP * group; nth < GROUP / 8 && first < args.cols; nth++, first += 8) {
        Eight values;
        if (IS_FLOAT) {
            values = decode_floats(fetch_floats(tile, in_tile, first, args.cols));
        } else {
            uvec4 side = nth < 2 ? decoded.low : decoded.high;
            uvec2 codes = nth % 2 == 0 ? side.xy : side.zw;
            values =
                Eight(from_bytes(codes.x), from_bytes(codes.y)) * decoded.scales[nth / 2] + decoded.offsets[nth / 2];
        }
        store_floats(float_row(args.result, row, args.cols), first, args.cols, values);
    }
}
