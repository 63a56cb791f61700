// Generated from kernels/gpu/src/interface and formats.rs, which explain each name. Do not edit.

layout(push_constant) uniform Arguments {
    Address step;
    Address partials;
    Address log_totals;
    Output to;
    uint width;
    uint cols;
    uint head_dim;
    uint splits;
} args;

layout(constant_id = 7) const uint FORM = 64;
