// Decoders for the I-quants of 1 to 3 bits, whose blocks have 8 groups. `baton-quant` describes each format.
//
// A group is four runs of 8 weights. An index names a run's magnitudes, or in the IQ3 types half a run's.

uvec4 two_runs(uvec2 indexes) { return uvec4(load8(codebook, 8 * indexes.x), load8(codebook, 8 * indexes.y)); }

uvec4 four_entries(uvec4 indexes) {
    uvec4 at = 4 * indexes;
    return uvec4(load4(codebook, at.x), load4(codebook, at.y), load4(codebook, at.z), load4(codebook, at.w));
}

// The lowest four fields of `width` bits.
uvec4 fields_of(uint word, uint width) { return uvec4(word) >> (width * uvec4(0, 1, 2, 3)) & ((1u << width) - 1); }

// Negates those whose bit is set. No magnitude is 0, so nothing carries into the next byte.
uvec4 with_signs(uvec4 magnitudes, uint signs) {
    uvec4 ones = (fields_of(signs, 4) * 0x00204081u) & 0x01010101u;
    return (magnitudes ^ ((ones << 8) - ones)) + ones;
}

Group signed_group(uvec4 low, uvec4 high, uint signs, vec2 scales) {
    return Group(with_signs(low, signs), with_signs(high, signs >> 16), scales, vec2(0.0));
}

// An eighth sign makes each run's count of negatives even.
uint all_signs(uvec4 sevens) { return to_bytes(ivec4(sevens) | bitCount(sevens) << 7); }

vec2 iq2_scales(Raw raw, uvec2 factors) { return half_of(raw[0].x) * (0.5 + vec2(factors)) * 0.25; }

Group decode_iq2_xxs(Raw raw, uint) {
    uvec4 indexes = fields_of(raw[1].x, 8);
    vec2 scales = iq2_scales(raw, uvec2(raw[1].y >> 28));
    return signed_group(two_runs(indexes.xy), two_runs(indexes.zw), all_signs(fields_of(raw[1].y, 7)), scales);
}

Group decode_iq2_xs(Raw raw, uint) {
    uvec4 codes = raw[1].xxyy >> uvec4(0, 16, 0, 16) & 0xFFFFu;
    vec2 scales = iq2_scales(raw, fields_of(raw[2].x, 4).xy);
    return signed_group(two_runs(codes.xy & 511u), two_runs(codes.zw & 511u), all_signs(codes >> 9), scales);
}

Group decode_iq2_s(Raw raw, uint) {
    uvec4 indexes = fields_of(raw[1].x, 8) | fields_of(raw[3].x, 2) << 8;
    return signed_group(two_runs(indexes.xy), two_runs(indexes.zw), raw[2].x,
                        iq2_scales(raw, fields_of(raw[4].x, 4).xy));
}

Group decode_iq3_xxs(Raw raw, uint) {
    uvec4 low = four_entries(fields_of(raw[1].x, 8)), high = four_entries(fields_of(raw[1].y, 8));
    return signed_group(low, high, all_signs(fields_of(raw[2].x, 7)), 2.0 * iq2_scales(raw, uvec2(raw[2].x >> 28)));
}

Group decode_iq3_s(Raw raw, uint group) {
    uvec4 low = four_entries(fields_of(raw[1].x, 8) | fields_of(raw[2].x, 1) << 8);
    uvec4 high = four_entries(fields_of(raw[1].y, 8) | fields_of(raw[2].x >> 4, 1) << 8);
    return signed_group(low, high, raw[3].x, vec2(half_of(raw[0].x) * float(2 * (raw[4].x >> (4 * group) & 0xFu) + 1)));
}

// A level of -1, 0 or 1, moved down or up by an eighth, is this code less 9, in eighths.
Group shifted_group(uvec4 indexes, uvec4 is_down, float scale, uvec2 factors) {
    uvec4 entries = four_entries(indexes), shifts = (1 - is_down) * 0x02020202u;
    uvec4 low = (entries.xxyy >> uvec4(0, 4, 0, 4) & 0x03030303u) << 3 | shifts.xxyy;
    uvec4 high = (entries.zzww >> uvec4(0, 4, 0, 4) & 0x03030303u) << 3 | shifts.zzww;
    vec2 eighths = 0.125 * scale * vec2(2 * (factors & 7u) + 1);
    return Group(low, high, eighths, -9.0 * eighths);
}

Group decode_iq1_s(Raw raw, uint) {
    uvec4 indexes = fields_of(raw[1].x, 8) | fields_of(raw[2].x, 3) << 8;
    return shifted_group(indexes, uvec4(raw[2].x >> 15), half_of(raw[0].x), uvec2(raw[2].x >> 12));
}

Group decode_iq1_m(Raw raw, uint group) {
    uvec4 high = fields_of(raw[1].x, 4);
    uvec2 words = raw[2].xy, scale_bytes = (words >> 12 & 0xFu) | (words >> 24 & 0xF0u);
    uvec2 factors = uvec2(group < 4 ? words.x : words.y) >> (16 * (group / 2 % 2) + 6 * (group % 2) + uvec2(0, 3));
    float scale = half_of(scale_bytes.x | scale_bytes.y << 8);
    return shifted_group(fields_of(raw[0].x, 8) | (high & 7u) << 8, high >> 3, scale, factors);
}
