// Decoders for the I-quants of 1 to 3 bits, whose blocks have 8 groups. `baton-quant` describes each format.
//
// A side is two runs of 8 weights. An index names a run's magnitudes, or in the IQ3 types half a run's.

uvec4 two_runs(uvec2 indexes) { return uvec4(load8(codebook, 8 * indexes.x), load8(codebook, 8 * indexes.y)); }

uvec4 four_half_runs(uvec4 indexes) {
    uvec4 at = 4 * indexes;
    return uvec4(load4(codebook, at.x), load4(codebook, at.y), load4(codebook, at.z), load4(codebook, at.w));
}

// A side's two of the four fields of `width` bits that a group has in `word`.
uvec2 of_runs(uint word, uint width, uint side) {
    return uvec2(word) >> (width * (2 * side + uvec2(0, 1))) & ((1u << width) - 1);
}

uvec4 bytes_of(uint word) { return uvec4(word) >> uvec4(0, 8, 16, 24) & 0xFFu; }

// No magnitude is 0, so no negation carries into the next byte.
Side signed_side(uvec4 magnitudes, uint signs, float scale) {
    uvec4 ones = spread(signs);
    return Side((magnitudes ^ ((ones << 8) - ones)) + ones, scale, 0.0);
}

// An eighth sign makes each run's count of negatives even.
uint sixteen_signs(uvec2 sevens) {
    uvec2 eights = sevens | (uvec2(bitCount(sevens)) & 1u) << 7;
    return eights.x | eights.y << 8;
}

float iq2_scale(Block b, uint factor) { return half_at(b, 0) * (0.5 + float(factor & 0xFu)) * 0.25; }

Side decode_iq2_xxs(Block b, uint group, uint side) {
    uvec2 words = load8(b.tile, field(b, 2, 64) + 8 * group);
    uint signs = sixteen_signs(of_runs(words.y, 7, side));
    return signed_side(two_runs(of_runs(words.x, 8, side)), signs, iq2_scale(b, words.y >> 28));
}

Side decode_iq2_xs(Block b, uint group, uint side) {
    uvec2 codes = of_runs(load4(b.tile, field(b, 2, 64) + 8 * group + 4 * side), 16, 0);
    float scale = iq2_scale(b, byte_at(b.tile, field(b, 66, 8) + group) >> (4 * side));
    return signed_side(two_runs(codes & 511u), sixteen_signs(codes >> 9), scale);
}

Side decode_iq2_s(Block b, uint group, uint side) {
    uvec2 low = of_runs(load4(b.tile, field(b, 2, 32) + 4 * group), 8, side);
    uvec2 high = of_runs(byte_at(b.tile, field(b, 66, 8) + group), 2, side);
    float scale = iq2_scale(b, byte_at(b.tile, field(b, 74, 8) + group) >> (4 * side));
    return signed_side(two_runs(low | high << 8), load4(b.tile, field(b, 34, 32) + 4 * group) >> (16 * side), scale);
}

Side decode_iq3_xxs(Block b, uint group, uint side) {
    uvec4 indexes = bytes_of(load4(b.tile, field(b, 2, 64) + 8 * group + 4 * side));
    uint word = load4(b.tile, field(b, 66, 32) + 4 * group);
    return signed_side(four_half_runs(indexes), sixteen_signs(of_runs(word, 7, side)), 2.0 * iq2_scale(b, word >> 28));
}

Side decode_iq3_s(Block b, uint group, uint side) {
    uvec4 low = bytes_of(load4(b.tile, field(b, 2, 64) + 8 * group + 4 * side));
    uvec4 high = uvec4(byte_at(b.tile, field(b, 66, 8) + group)) >> (4 * side + uvec4(0, 1, 2, 3)) & 1u;
    float scale = half_at(b, 0) * float(2 * (load4(b.tile, field(b, 106, 4)) >> (4 * group) & 0xFu) + 1);
    uint signs = load4(b.tile, field(b, 74, 32) + 4 * group) >> (16 * side);
    return signed_side(four_half_runs(low | high << 8), signs, scale);
}

// Counted in eighths, a level that is shifted up or down by one of them is a whole code.
Side shifted_side(uvec2 indexes, uvec2 is_down, float scale, uint factor) {
    uvec2 entries = uvec2(load4(codebook, 4 * indexes.x), load4(codebook, 4 * indexes.y));
    uvec4 eighths = (entries.xxyy >> uvec4(0, 4, 0, 4) & 0x03030303u) << 3;
    return Side(lowered(eighths, 7 + 2 * is_down.xxyy), 0.125 * scale * float(2 * (factor & 7u) + 1), 0.0);
}

Side decode_iq1_s(Block b, uint group, uint side) {
    uint word = load2(b.tile, field(b, 34, 16) + 2 * group);
    uvec2 indexes = of_runs(load4(b.tile, field(b, 2, 32) + 4 * group), 8, side) | of_runs(word, 3, side) << 8;
    return shifted_side(indexes, uvec2(word >> 15), half_at(b, 0), word >> 12);
}

Side decode_iq1_m(Block b, uint group, uint side) {
    uvec2 high = of_runs(load2(b.tile, field(b, 32, 16) + 2 * group), 4, side);
    uvec2 indexes = of_runs(load4(b.tile, field(b, 0, 32) + 4 * group), 8, side) | (high & 7u) << 8;
    uvec2 words = load8(b.tile, field(b, 48, 8)), scale_bytes = (words >> 12 & 0xFu) | (words >> 24 & 0xF0u);
    uint factor = (group < 4 ? words.x : words.y) >> (16 * (group / 2 % 2) + 6 * (group % 2) + 3 * side);
    return shifted_side(indexes, high >> 3, unpackHalf2x16(scale_bytes.x | scale_bytes.y << 8).x, factor);
}
