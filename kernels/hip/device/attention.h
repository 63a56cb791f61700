// What the attention kernels share. A page may hold NaN at positions that a row does not see, so none may be used.
#pragma once
#include "pages.h"

namespace baton {

constexpr u32 ATTENTION_LANES = 128;
// Below every score but finite, so that the difference from a hidden score's minus infinity is no NaN.
constexpr float LOWEST = -3e38f;

struct Attention {
    Address<const Step> step;
    Address<const float> q;
    // Where the context is split, partial sums and their softmaxes.
    Address<float> result;
    Address<f32x2> softmaxes;
    // Null for none.
    Address<const float> sinks;
    Pool pool;
    // The query heads of each KV head.
    u32 sharers;
    u32 splits;
    // At most 2^31.
    u32 window;
    u32 growth_period;
    float growth_rate, scale;

    DEVICE u32 heads() const { return pool.kv_heads * sharers; }
    DEVICE u32 first_visible(u32 position) const { return most(position + 1, window) - window; }
    DEVICE bool sees(u32 position, u32 key) const { return position - key < window; }

    DEVICE float scale_at(u32 position) const {
        return scale * (1 + growth_rate * logarithm(1 + position / growth_period));
    }
};

// A softmax as its scores come. Lanes that share one agree on `highest`, and each has a part of `total`.
struct Softmax {
    // Every weight is this much too large, so that small ones stay normal as f16. Some chips take the others for zero.
    static constexpr float GAIN = 16384;

    float highest, total;

    // Only one of those lanes `counts` a sink.
    DEVICE void begin(const float* sinks, u32 head, bool counts) {
        highest = sinks ? Highest::of(sinks[head], LOWEST) : LOWEST;
        total = sinks && counts ? GAIN * exponential(sinks[head] - highest) : 0;
    }

    // Gives what the sums so far must be multiplied by.
    DEVICE float raise(float score) {
        float higher = Highest::of(highest, score), kept = exponential(highest - higher);
        highest = higher;
        total *= kept;
        return kept;
    }

    // Rounded to T, as it will multiply its value.
    template <class T> DEVICE T weigh(float score) {
        T weight = GAIN * exponential(score - highest);
        total += weight;
        return weight;
    }
};

}  // namespace baton
