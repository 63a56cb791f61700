// Generated from kernels/gpu/src/interface and formats.rs, which explain each name. Do not edit.

layout(push_constant) uniform Arguments {
    Address step;
    Address scratch;
    Address inputs[3];
    Address norms[2];
    Address sinks;
    Address result;
    Address pool[4];
    uint pages_in_part;
    uint frequencies;
    uint window;
    uint splits;
    uint first_split;
    float scale;
} args;

layout(constant_id = 7) const uint KEY_DIM = 64;
layout(constant_id = 8) const uint VALUE_DIM = 64;
layout(constant_id = 9) const uint KV_HEADS = 64;
layout(constant_id = 10) const uint QUERY_HEADS = 64;
layout(constant_id = 11) const uint STATE_GROUP = 64;
layout(constant_id = 12) const uint GROWTH_PERIOD = 64;
layout(constant_id = 13) const float GROWTH_RATE = 0.0;
layout(constant_id = 14) const uint HEADS = 64;
layout(constant_id = 15) const uint TEAM = 64;
layout(constant_id = 16) const uint QUERIES = 64;
layout(constant_id = 17) const uint KEYS = 64;
layout(constant_id = 18) const uint EDGE = 64;
layout(constant_id = 19) const bool IS_SEQUENTIAL = false;
layout(constant_id = 20) const bool WRITES_HEADS = false;
layout(constant_id = 21) const uint STRIDES_0 = 64;
layout(constant_id = 22) const uint STRIDES_1 = 64;
layout(constant_id = 23) const uint STRIDES_2 = 64;
layout(constant_id = 24) const uint PERIODS_0 = 64;
layout(constant_id = 25) const uint PERIODS_1 = 64;
layout(constant_id = 26) const uint PERIODS_2 = 64;
layout(constant_id = 27) const uint LENS_0 = 64;
layout(constant_id = 28) const uint LENS_1 = 64;
layout(constant_id = 29) const uint LENS_2 = 64;
layout(constant_id = 30) const float EPS_0 = 0.0;
layout(constant_id = 31) const float EPS_1 = 0.0;
layout(constant_id = 32) const uint PAIRS_0 = 64;
layout(constant_id = 33) const uint PAIRS_1 = 64;
layout(constant_id = 34) const bool HAS_ADJACENT_PAIRS = false;
layout(constant_id = 35) const float MAGNITUDE = 0.0;
