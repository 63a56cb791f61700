// Decoders for the K-quants and IQ4_XS, whose blocks have 8 groups. `baton-quant` describes each format, and
// `baton_gpu::packing` how it is regrouped.

uvec4 bit_pairs(uint side_bits) { return uvec4(side_bits) >> uvec4(0, 2, 4, 6) & 0x03030303u; }

vec2 six_bit_factors(uint shared_nibbles, uint own_byte, uint group) {
    uint both = (shared_nibbles >> (4 * group)) << 8 | own_byte;
    return vec2(both & 0x3Fu, both >> 6 & 0x3Fu);
}

Group decode_q2_k(Raw raw, uint) {
    vec2 header = unpackHalf2x16(raw[2].x);
    vec4 factors = vec4(uvec4(raw[0].x) >> uvec4(0, 8, 4, 12) & 0xFu);
    return Group(bit_pairs(raw[1].x), bit_pairs(raw[1].y), header.x * factors.xy, -header.y * factors.zw);
}

Group decode_q3_k(Raw raw, uint group) {
    vec2 scales = half_of(raw[4].x) * (six_bit_factors(raw[2].x, raw[3].x, group) - 32.0);
    uvec4 low = bit_pairs(raw[1].x) | further_bits(raw[0].x, 0, 2);
    uvec4 high = bit_pairs(raw[1].y) | further_bits(raw[0].x, 1, 2);
    return Group(low, high, scales, -4.0 * scales);
}

// Q4_K and Q5_K start alike.
Group with_mins(Raw raw, uint group, uvec4 bytes) {
    vec2 factors = unpackHalf2x16(raw[0].x) * six_bit_factors(raw[0].y, raw[1].x, group);
    return of_nibbles(bytes, factors.x, -factors.y);
}

Group decode_q4_k(Raw raw, uint group) { return with_mins(raw, group, raw[2]); }

Group decode_q5_k(Raw raw, uint group) { return with_fifth_bits(with_mins(raw, group, raw[3]), raw[2].x); }

uint of_low_pairs(uvec3 words) {
    return (words.x << 6 & 0xC0C0C0C0u) | (words.y << 4 & 0x30303030u) | (words.z << 2 & 0x0C0C0C0Cu);
}

// Its codes are four times their values.
Group decode_q6_k(Raw raw, uint) {
    uvec4 high = uvec4(raw[1].xy & 0xFCFCFCFCu, of_low_pairs(raw[0].xyz), of_low_pairs(uvec3(raw[0].w, raw[1].xy)));
    return Group(raw[0] & 0xFCFCFCFCu, high, 0.25 * half_of(raw[3].x) * from_bytes(raw[2].x).xy, vec2(0.0));
}

Group decode_iq4_xs(Raw raw, uint group) {
    uint factor = (raw[0].y >> (4 * group) & 0xFu) | (raw[0].x >> (16 + 2 * group) & 3u) << 4;
    return of_levels(raw[1], half_of(raw[0].x) * (float(factor) - 32.0));
}
