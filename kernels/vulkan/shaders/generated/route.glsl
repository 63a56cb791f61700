// Generated from kernels/gpu/src/interface and formats.rs, which explain each name. Do not edit.

layout(push_constant) uniform Arguments {
    Address step;
    Address logits;
    Address bias;
    Address result;
    uint experts;
    uint chosen;
    uint is_softmax;
    uint normalises;
    float scale;
    uint padding;
} args;

