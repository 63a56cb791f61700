// Generated from kernels/gpu/src/interface and formats.rs, which explain each name. Do not edit.

layout(push_constant) uniform Arguments {
    Address step;
    Address route;
    Address grouping;
    uint experts;
    uint chosen;
    uint bundle_pairs;
    uint padding;
} args;

