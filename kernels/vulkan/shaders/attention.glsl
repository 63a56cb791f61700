// What the attention kernels share.

#define CACHE_TYPES_ONLY
#include "batch.glsl"
#include "formats.glsl"

layout(push_constant) uniform Arguments {
    Address batch;
    Address q;
    // With several splits, a row of unnormalised sums for each row and split.
    Address result;
    // With several splits, the highest score and the total weight for each row, split and head.
    Address softmaxes;
    // Zero for none.
    Address sinks;
    Address pool[4];
    uint pages_in_part;
    uint state_group;
    uint kv_heads;
    // Query heads for each KV head.
    uint sharers;
    uint splits;
    // The most positions that a row sees.
    uint window;
    uint growth_period;
    float growth_rate;
    float scale;
} args;

#include "pages.glsl"

// A head in words of 8 values.
const uint KEY_WORDS = (KEY_DIM + 7) / 8, VALUE_WORDS = (VALUE_DIM + 7) / 8;
// The score of a position that a row cannot see. It is finite, so that a difference of two is not NaN.
const float UNSEEN = -1e38;

uint first_visible(uint position) { return max(position + 1, args.window) - args.window; }

float scale_at(uint position) {
    return args.scale * (1.0 + args.growth_rate * log(1.0 + float(position / args.growth_period)));
}
