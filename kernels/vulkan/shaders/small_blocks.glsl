// Decoders for blocks of 32 weights. `baton-quant` describes each format.

Side decode_q4_1(Block b, uint side) {
    vec2 header = unpackHalf2x16(load4(b.tile, field(b, 0, 4)));
    return Side(nibbles(load16(b.tile, field(b, 4, 16)), side), header.x, header.y);
}

// `start` is that of the fifth bits, which the nibbles follow.
uvec4 five_bit_codes(Block b, uint start, uint side) {
    uvec4 high = spread(load4(b.tile, field(b, start, 4)) >> (16 * side));
    return nibbles(load16(b.tile, field(b, start + 4, 16)), side) | high << 4;
}

Side decode_q5_0(Block b, uint side) {
    float scale = half_at(b, 0);
    return Side(five_bit_codes(b, 2, side), scale, -16.0 * scale);
}

Side decode_q5_1(Block b, uint side) {
    vec2 header = unpackHalf2x16(load4(b.tile, field(b, 0, 4)));
    return Side(five_bit_codes(b, 4, side), header.x, header.y);
}

// The decoders of the types with levels give both sides' nibbles, and this makes codes of one side's.
uvec4 look_up(uvec4 bytes, uint side) {
    uvec4 codes;
    [[unroll]] for (uint i = 0; i < 2 * SIDES; i++) {
        uint first = levels[bytes[i] & 0xFFu] | levels[bytes[i] >> 8 & 0xFFu] << 8;
        uint second = levels[bytes[i] >> 16 & 0xFFu] | levels[bytes[i] >> 24] << 8;
        codes[i] = side == 0 ? (first & 0xFFFFu) | second << 16 : first >> 16 | (second & 0xFFFF0000u);
    }
    return codes;
}

Side decode_iq4_nl(Block b, uint side) { return Side(load16(b.tile, field(b, 2, 16)), half_at(b, 0), 0.0); }

// A block has 17 bytes, so its fields are aligned to 8 only.
Side decode_mxfp4(Block b, uint side) {
    uint exponent = byte_at(b.tile, field(b, 0, 1)), codes = field(b, 1, 16);
    float scale = uintBitsToFloat(exponent < 2 ? 1u << (21 + exponent) : (exponent - 1) << 23);
    return Side(uvec4(load8(b.tile, codes), load8(b.tile, codes + 8)), scale, 0.0);
}
