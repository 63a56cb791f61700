// Decoders for the K-quants and IQ4_XS, whose blocks have 8 groups. `baton-quant` describes each format.

// Four groups share 32 of the 64 bytes from `start`.
uvec4 bit_pairs(Block b, uint start, uint group, uint side) {
    return (load16(b.tile, field(b, start, 64) + 32 * (group / 4) + 16 * side) >> (2 * (group % 4))) & 0x03030303u;
}

// All groups share the 32 bytes from `start`.
uvec4 single_bits(Block b, uint start, uint group, uint side) {
    return (load16(b.tile, field(b, start, 32) + 16 * side) >> group) & 0x01010101u;
}

Side decode_q2_k(Block b, uint group, uint side) {
    uint factors = load2(b.tile, field(b, 0, 16) + 2 * group) >> (8 * side);
    vec2 scaled = unpackHalf2x16(load4(b.tile, field(b, 80, 4))) * vec2(factors & 0xFu, factors >> 4 & 0xFu);
    return Side(bit_pairs(b, 16, group, side), scaled.x, -scaled.y);
}

Side decode_q3_k(Block b, uint group, uint side) {
    uint factors = field(b, 96, 12);
    uint low = load2(b.tile, factors + 2 * (group % 4)) >> (8 * side + 4 * (group / 4)) & 0xFu;
    uint high = load2(b.tile, factors + 8 + 2 * (group % 2)) >> (8 * side + 2 * (group / 2)) & 3u;
    uvec4 codes = bit_pairs(b, 32, group, side) | single_bits(b, 0, group, side) << 2;
    return Side(lowered(codes, uvec4(4)), half_at(b, 108) * (float(low | high << 4) - 32.0), 0.0);
}

// Q4_K and Q5_K start alike: two halves, and a six-bit factor of each for every group.
Side with_six_bit_factors(uvec4 codes, Block b, uint group) {
    uvec4 header = load16(b.tile, field(b, 0, 16));
    uvec3 bytes = (header.yzw >> (8 * (group % 4))) & 0xFFu;
    uvec2 late = uvec2(bytes.z & 0xFu, bytes.z >> 4) | (bytes.xy >> 6) << 4;
    vec2 factors = unpackHalf2x16(header.x) * vec2(group < 4 ? bytes.xy & 0x3Fu : late);
    return Side(codes, factors.x, -factors.y);
}

uvec4 paired_nibbles(Block b, uint start, uint group, uint side) {
    return nibbles(load16(b.tile, field(b, start, 128) + 32 * (group / 2) + 16 * side), group % 2);
}

Side decode_q4_k(Block b, uint group, uint side) {
    return with_six_bit_factors(paired_nibbles(b, 16, group, side), b, group);
}

Side decode_q5_k(Block b, uint group, uint side) {
    return with_six_bit_factors(paired_nibbles(b, 48, group, side) | single_bits(b, 16, group, side) << 4, b, group);
}

Side decode_q6_k(Block b, uint group, uint side) {
    uint nibbles_at = field(b, 0, 128) + 64 * (group / 4) + 32 * (group % 2) + 16 * side;
    uvec4 codes = nibbles(load16(b.tile, nibbles_at), group % 4 / 2) | bit_pairs(b, 128, group, side) << 4;
    int factor = bitfieldExtract(int(load2(b.tile, field(b, 192, 16) + 2 * group)), int(8 * side), 8);
    return Side(lowered(codes, uvec4(32)), half_at(b, 208) * float(factor), 0.0);
}

Side decode_iq4_xs(Block b, uint group, uint side) {
    uvec2 header = load8(b.tile, field(b, 0, 8));
    uint factor = (header.y >> (4 * group) & 0xFu) | (header.x >> (16 + 2 * group) & 3u) << 4;
    float scale = unpackHalf2x16(header.x).x * (float(factor) - 32.0);
    return Side(load16(b.tile, field(b, 8, 128) + 16 * group), scale, 0.0);
}
