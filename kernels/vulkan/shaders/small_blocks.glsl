// Decoders for blocks of 32 weights. `baton-quant` describes each format.

Group decode_q8_0(Raw raw, uint) { return Group(raw[1], raw[2], vec2(half_of(raw[0].x)), vec2(0.0)); }

Group of_nibbles(uvec4 bytes, float scale, float offset) {
    return Group(nibbles(bytes, 0), nibbles(bytes, 1), vec2(scale), vec2(offset));
}

Group with_fifth_bits(Group group, uint bits) {
    group.low |= further_bits(bits, 0, 4);
    group.high |= further_bits(bits, 1, 4);
    return group;
}

Group decode_q4_0(Raw raw, uint) { return of_nibbles(raw[1], half_of(raw[0].x), -8.0 * half_of(raw[0].x)); }

Group decode_q4_1(Raw raw, uint) { return of_nibbles(raw[1], half_of(raw[0].x), half_of(raw[0].x >> 16)); }

Group decode_q5_0(Raw raw, uint) {
    return with_fifth_bits(of_nibbles(raw[2], half_of(raw[0].x), -16.0 * half_of(raw[0].x)), raw[1].x);
}

Group decode_q5_1(Raw raw, uint) {
    return with_fifth_bits(of_nibbles(raw[2], half_of(raw[0].x), half_of(raw[0].x >> 16)), raw[1].x);
}

// The decoders of the types with levels leave both sides' nibbles as they are, and `look_up` makes codes of them.
Group of_levels(uvec4 bytes, float scale) { return Group(bytes, bytes, vec2(scale), vec2(0.0)); }

void look_up(inout Group group) {
    [[unroll]] for (uint i = 0; i < (HAS_LEVELS ? 4 : 0); i++) {
        uint bytes = group.low[i];
        uint first = levels[bytes & 0xFFu] | levels[bytes >> 8 & 0xFFu] << 8;
        uint second = levels[bytes >> 16 & 0xFFu] | levels[bytes >> 24] << 8;
        group.low[i] = (first & 0xFFFFu) | second << 16;
        group.high[i] = first >> 16 | (second & 0xFFFF0000u);
    }
}

Group decode_iq4_nl(Raw raw, uint) { return of_levels(raw[1], half_of(raw[0].x)); }

Group decode_mxfp4(Raw raw, uint) {
    uint exponent = raw[0].x;
    return of_levels(raw[1], uintBitsToFloat(exponent < 2 ? 1u << (21 + exponent) : (exponent - 1) << 23));
}
