// Generated from kernels/gpu/src/interface and formats.rs, which explain each name. Do not edit.

layout(push_constant) uniform Arguments {
    Address step;
    Address logits;
    Address result;
    uint width;
    uint padding;
} args;

