// Writes a kernel's values to its Output, in the kernel's FORM. `baton_gpu::interface` has the forms' layouts.
//
// A lane has 8 values, and four neighbouring lanes a group.

const bool HAS_PIECES = FORM == FORM_BYTES || FORM == FORM_BYTE_PAIRS || FORM == FORM_GROUP_HALVES;

// Compares bits, by which NaN is the largest: it must reach the result, so that the request fails.
uint magnitude_bits(Eight values) {
    uvec4 bits = max(floatBitsToUint(values[0]) & 0x7FFFFFFFu, floatBitsToUint(values[1]) & 0x7FFFFFFFu);
    return max(max(bits.x, bits.y), max(bits.z, bits.w));
}

float inverse_of(float scale) { return scale < 1e-37 ? 0.0 : 1.0 / scale; }

// `codes` are already rounded.
void store_piece(Address pieces, uint first, Eight codes, float scale) {
    const uint CODE_BYTES = FORM == FORM_GROUP_HALVES ? 2 : 1;
    Address piece = pieces + first / GROUP * (GROUP * CODE_BYTES + 16);
    if (FORM == FORM_GROUP_HALVES) store16(piece, 2 * (first % GROUP), to_halves(crossed(codes)));
    else store8(piece, first % GROUP, uvec2(to_bytes(ivec4(codes[0])), to_bytes(ivec4(codes[1]))));
    precise float side = subgroupClusteredAdd(add_dot(0.0, codes, Eight(vec4(1.0), vec4(1.0))), 2);
    precise float other = subgroupShuffleXor(side, 2);
    vec4 factors = scale * vec4(1.0, side + other, side, other);
    if (first % GROUP == 0) store16(piece, GROUP * CODE_BYTES, floatBitsToUint(factors));
}

Eight rounded(Eight values) {
    if (FORM == FORM_GROUP_HALVES) return from_halves(to_halves(values));
    return Eight(roundEven(values[0]), roundEven(values[1]));
}

void store_pieces(Address row, uint cols, uint first, Eight values) {
    // What rounding leaves over is at most half a step.
    const float FINER = 254.0;
    float scale = uintBitsToFloat(subgroupClusteredMax(magnitude_bits(values), 4)) / 127.0;
    precise Eight exact = values * inverse_of(scale);
    precise Eight codes = rounded(exact), rest = (exact - codes) * FINER;
    store_piece(row, first, codes, scale);
    if (FORM == FORM_BYTE_PAIRS) store_piece(row + 3 * cols / 2, first, rounded(rest), scale / FINER);
}

Eight with_residual(Output to, uint width, uint row, uint first, uint end, Eight values) {
    precise Eight sum = values;
    if (to.residual != 0) sum += load_floats(float_row(to.residual, row, width), first, end);
    return sum;
}

// Of the values from `first` in a row of `width`, which ends at `end`. Prepared rows have `cols`, and halves `scale`.
void emit(Output to, uint width, uint cols, uint row, uint first, uint end, Eight values, float scale) {
    precise Eight own = with_residual(to, width, row, first, end, values);
    if (to.result != 0) store_floats(float_row(to.result, row, width), first, end, own);
    if (to.norm != 0) {
        float squares = subgroupClusteredAdd(add_dot(0.0, own, own), 4);
        if (first % GROUP == 0) store_float(to.squares, (row * width + first) / GROUP, squares);
        own = matrixCompMult(own, load_floats(to.norm, first, end));
        if (to.scaled != 0) store_floats(float_row(to.scaled, row, width), first, end, own);
    }
    if (FORM == FORM_FLOATS) return;
    uint at = first % cols;
    Address prepared = to.prepared + 3 * (Address(row) * width + (first - at));
    if (HAS_PIECES) {
        store_pieces(prepared, cols, at, own);
    } else {
        store16(prepared, 2 * at, to_halves(crossed(own) * inverse_of(scale)));
        if (at == 0) store4(prepared, 2 * cols, floatBitsToUint(scale));
    }
}
