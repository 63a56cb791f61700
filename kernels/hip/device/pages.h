// Keys and values in their pages, in each cache type.
//
// A page holds each KV head in turn: a tile of its 32 keys, and then a tile of its 32 values. A tile holds the first
// eight elements of every position, then the second eight, and so on, so lanes that take a position each read
// neighbouring bytes. A quantised tile starts with its scales, in the same order.
#pragma once
#include "blocks.h"
#include "reduce.h"
#include "step.h"

namespace baton {

constexpr u32 PAGE_TOKENS = 32;
constexpr u32 WIDEST_HEAD = 512;

// GGUF's numbers.
enum CacheType : u32 { CACHE_F32 = 0, CACHE_F16 = 1, CACHE_Q4_0 = 2, CACHE_Q8_0 = 8 };

struct Tile {
    u8* at;
    u32 dim;

    // The elements that this position has from `first`, a multiple of 8.
    template <class T> DEVICE T* floats(u32 position, u32 first) const {
        return (T*)at + (first * PAGE_TOKENS + position * least(8, dim - first));
    }

    template <class T> DEVICE T* eight(u32 position, u32 first) const {
        return (T*)at + (first / 8 * PAGE_TOKENS + position);
    }

    DEVICE f16* scale(u32 position, u32 first) const { return (f16*)at + (first / GROUP * PAGE_TOKENS + position); }

    template <class Codes> DEVICE Codes* codes(u32 position, u32 first) const {
        return Tile{at + 2 * dim, dim}.eight<Codes>(position, first);
    }

    DEVICE Eight read(CacheType type, u32 position, u32 first) const {
        if (type == CACHE_F32) return load_eight(floats<float>(position, first), 0, dim - first);
        if (type == CACHE_F16) return each_as<float>(load_eight(floats<f16>(position, first), 0, dim - first));
        return read_whole(type, position, first);
    }

    // Where the head has all eight.
    DEVICE Eight read_whole(CacheType type, u32 position, u32 first) const {
        if (type == CACHE_F32) return load<Eight>(eight<Eight>(position, first));
        if (type == CACHE_F16) return each_as<float>(load<f16x8>(eight<f16x8>(position, first)));
        float factor = *scale(position, first);
        if (type == CACHE_Q8_0) return from_bytes(*codes<u32x2>(position, first)) * factor;
        u32 nibbles = *codes<u32>(position, first);
        return (from_bytes(u32x2{nibbles, nibbles >> 4} & 0x0F0F0F0F) - 8) * factor;
    }

    // Rounds as GGUF's quantisers do. Four lanes share a block, and those past the head's end take part too.
    DEVICE void write(CacheType type, u32 position, u32 first, Eight values) const {
#pragma clang fp contract(off)
        if (type == CACHE_F32 || type == CACHE_F16) {
            if (first >= dim) return;
            if (type == CACHE_F32) return store_eight(floats<float>(position, first), 0, dim - first, values);
            return store_eight(floats<f16>(position, first), 0, dim - first, each_as<f16>(values));
        }
        // Of the values of largest magnitude, the first: the highest of these has its place, and its sign in bit 0.
        u32 magnitude = across<Highest, 4>(magnitude_bits(values)), mark = 0;
        UNROLL for (u32 i = 0; i < 8; i++) {
            u32 own = 2 * (GROUP - first % GROUP - i) | bits_as<u32>(float(values[i])) >> 31;
            mark = most(mark, magnitude_bits(values[i]) == magnitude ? own : 0);
        }
        float extreme = bits_as<float>(magnitude | across<Highest, 4>(mark) << 31);
        if (first >= dim) return;
        float factor = type == CACHE_Q8_0 ? __builtin_fabsf(extreme) / 127 : extreme / -8;
        if (first % GROUP == 0) *scale(position, first) = factor;
        values *= factor == 0 ? 0 : 1 / factor;
        if (type == CACHE_Q8_0) {
            *codes<u32x2>(position, first) = to_bytes(each_as<int>(__builtin_elementwise_round(values)));
        } else {
            u32x2 bytes = to_bytes(each_as<int>(__builtin_elementwise_min(values + 8.5f, Eight(15))));
            *codes<u32>(position, first) = bytes.x | bytes.y << 4;
        }
    }
};

struct Pool {
    Address<u8> pages;
    CacheType type;
    u32 group, kv_heads, key_dim, value_dim;
    // The bytes that one element of all a page's positions takes.
    u32 column_bytes;

    DEVICE Tile keys(u32 page, u32 head) const {
        return {pages + (u64(page) * kv_heads + head) * ((key_dim + value_dim) * column_bytes), key_dim};
    }

    DEVICE Tile values(u32 page, u32 head) const { return {keys(page, head).at + key_dim * column_bytes, value_dim}; }
};

}  // namespace baton
