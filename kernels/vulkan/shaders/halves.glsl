// Turns codes into f16 without converting each: a byte below 0x48 is the f16 8 + byte / 128.

#extension GL_EXT_shader_explicit_arithmetic_types_float16 : require

// The codes come out this much too small, which keeps their scales well above the subnormal f16.
const float HALF_CODE_SCALE = 128.0;

// `pair` is 0 for bytes 0 and 2, or 1 for bytes 1 and 3.
f16vec2 code_pair(uint codes, uint pair) {
    // Signed ones are raised by 128 first.
    uint bits = ((HAS_OFFSET ? codes : codes ^ 0x80808080u) >> (8 * pair) & 0x00FF00FFu) | 0x48004800u;
    precise f16vec2 exact = unpackFloat2x16(bits) - float16_t(HAS_OFFSET ? 8.0 : 9.0);
    return exact;
}

// The codes of the `nth` eight values.
uvec2 eight_codes(Group group, uint nth) {
    uvec4 side = nth < 2 ? group.low : group.high;
    return nth % 2 == 0 ? side.xy : side.zw;
}
