// Generated from kernels/gpu/src/interface and formats.rs, which explain each name. Do not edit.

layout(push_constant) uniform Arguments {
    Address step;
    Address scratch;
    Address table;
    Address result;
    uint cols;
    uint first_token;
    uint tokens;
    uint padding;
} args;

