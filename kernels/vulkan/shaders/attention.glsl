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
    Address pool[4];
    uint pages_in_part;
    uint kv_heads;
    uint state_group;
    // Query heads for each KV head.
    uint sharers;
    uint splits;
    float scale;
} args;

#include "pages.glsl"

// A head in words of 8 values.
const uint KEY_WORDS = (KEY_DIM + 7) / 8, VALUE_WORDS = (VALUE_DIM + 7) / 8;
// The score of a position that a row cannot see. It is finite, so that a difference of two is not NaN.
const float UNSEEN = -1e38;
