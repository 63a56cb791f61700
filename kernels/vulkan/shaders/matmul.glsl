// Matmul in tiles of pieces. x counts bundles, and y tiles of rows.
//
// 16 x 16 lanes each hold every 16th row and token of the tile. In a turn, each lane decodes one piece of weights into
// shared memory, and half of them bring one of inputs. The next turn's are on their way while those are multiplied.

#include "prelude.glsl"
#include "share.glsl"
#include "pieces.glsl"

const uint SIDE = 16;
const uint OWN_ROWS = ROWS / SIDE, OWN_TOKENS = TOKENS / SIDE;
// The pieces of a row in one turn.
const uint DEPTH = LANES / ROWS;
const uint WORDS = IS_FLOAT ? 2 : PIECE_WORDS;

// Word by word, so that neighbouring lanes read neighbouring bytes.
shared uvec4 weights[DEPTH][WORDS][ROWS];
shared uvec4 inputs[DEPTH][WORDS][TOKENS];

float sums[OWN_TOKENS][OWN_ROWS];

Raw fetch_weights(Address tile, uint row, uint nth) {
    if (IS_FLOAT) return fetch_floats(tile, row, 8 * nth, args.cols);
    return fetch(tile, row, 0, nth);
}

Piece fetch_inputs(Address row, uint nth) {
    if (IS_FLOAT) return piece_of(load_floats(row, 8 * nth, args.cols));
    Piece piece;
    [[unroll]] for (uint i = 0; i < PIECE_WORDS; i++) piece[i] = load16(row + 16 * PIECE_WORDS * nth, 16 * i);
    return piece;
}

void multiply(uint depth, uint own_row, uint own_token) {
    Piece x[OWN_TOKENS];
    [[unroll]] for (uint t = 0; t < OWN_TOKENS; t++) {
        [[unroll]] for (uint i = 0; i < WORDS; i++) x[t][i] = inputs[depth][i][own_token + SIDE * t];
    }
    [[unroll]] for (uint r = 0; r < rolled_in_software(OWN_ROWS); r++) {
        Piece w;
        [[unroll]] for (uint i = 0; i < WORDS; i++) w[i] = weights[depth][i][own_row + SIDE * r];
        [[unroll]] for (uint t = 0; t < OWN_TOKENS; t++) sums[t][r] = add_products(sums[t][r], w, x[t]);
    }
}

void main() {
    if (!begin(gl_WorkGroupID.y, gl_WorkGroupID.x)) return;
    uint lane = lane_index(), own_row = lane % SIDE, own_token = lane / SIDE;
    uint pieces = divide_up(args.cols, IS_FLOAT ? 8 : GROUP);
    // Past the last row, token or piece, a lane repeats that one. Those sums are dropped.
    uint row = min(first_row + lane % ROWS, rows - 1), depth = lane / ROWS;
    uint slot = lane / DEPTH % TOKENS, input_depth = lane % DEPTH;
    Address tile = tile_at(nth_matrix, expert, row);
    Address x = IS_FLOAT ? float_row(args.x, input_row(token_at(slot)), args.cols) : prepared_row(token_at(slot));
    row %= PACKED_ROWS;

    [[unroll]] for (uint i = 0; i < OWN_TOKENS * OWN_ROWS; i++) sums[i / OWN_ROWS][i % OWN_ROWS] = 0.0;
    Raw raw = fetch_weights(tile, row, min(depth, pieces - 1));
    Piece own_inputs = fetch_inputs(x, min(input_depth, pieces - 1));
    [[dont_unroll]] for (uint first = 0; first < pieces; first += DEPTH) {
        Piece own;
        if (IS_FLOAT) own = piece_of(decode_floats(raw));
        else own = piece_of(decode(raw, row, min(first + depth, pieces - 1)));
        barrier();
        [[unroll]] for (uint i = 0; i < WORDS; i++) weights[depth][i][lane % ROWS] = own[i];
        if (lane < TOKENS * DEPTH) {
            [[unroll]] for (uint i = 0; i < WORDS; i++) inputs[input_depth][i][slot] = own_inputs[i];
        }
        raw = fetch_weights(tile, row, min(first + DEPTH + depth, pieces - 1));
        own_inputs = fetch_inputs(x, min(first + DEPTH + input_depth, pieces - 1));
        barrier();
        [[dont_unroll]] for (uint i = 0; i < min(DEPTH, pieces - first); i++) multiply(i, own_row, own_token);
    }

    [[unroll]] for (uint t = 0; t < rolled_in_software(OWN_TOKENS); t++) {
        if (own_token + SIDE * t < tokens) {
            uint token = token_at(own_token + SIDE * t);
            [[unroll]] for (uint r = 0; r < rolled_in_software(OWN_ROWS); r++) {
                finish(token, first_row + own_row + SIDE * r, sums[t][r], 1.0);
            }
        }
    }
}
