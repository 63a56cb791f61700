// Flash attention for prompts, in f16 with sums in f32, on heads of up to DIM that are multiples of 16.
//
// A workgroup has two query heads of one KV head (x) and one tile of rows (y): 64 queries. They lie in shared memory
// beside one page's keys, or its values transposed. `Method` multiplies one while the other is fetched.
#pragma once
#include "attention.h"

namespace baton {

constexpr u32 FLASH_HEADS = 2;
constexpr u32 FLASH_QUERIES = FLASH_HEADS * TILE_ROWS;

// An eight of padding sends neighbouring rows to different banks.
template <u32 DIM> struct FlashShared {
    f16x8 queries[FLASH_QUERIES][DIM / 8 + 1];
    union {
        f16x8 keys[PAGE_TOKENS][DIM / 8 + 1];
        f16x8 values[DIM][PAGE_TOKENS / 8 + 1];
    };
};

// A workgroup's queries. One that the tile lacks repeats another, and is not written.
struct Queries {
    const Attention& a;
    u32 first_head, heads, first_row, rows, first_position;

    DEVICE u32 head(u32 query) const { return first_head + least(query / TILE_ROWS, heads - 1); }
    DEVICE u32 row(u32 query) const { return least(query % TILE_ROWS, rows - 1); }
    DEVICE u32 position(u32 query) const { return first_position + row(query); }
    DEVICE u64 index(u32 query) const { return u64(first_row + row(query)) * a.heads() + head(query); }
    DEVICE bool has(u32 query) const { return query / TILE_ROWS < heads && query % TILE_ROWS < rows; }
};

// Up to 128 elements of a tile's positions, from `start`, on their way to shared memory. A lane has one position,
// and every fourth eight of it.
struct Fetched {
    static constexpr u32 ELEMENTS = 128, STRIDE = ATTENTION_LANES / PAGE_TOKENS, COUNT = ELEMENTS / 8 / STRIDE;
    u32 start;
    f16x8 eights[COUNT];

    DEVICE static u32 position() { return lane() % PAGE_TOKENS; }
    DEVICE u32 first(u32 nth) const { return start + 8 * (lane() / PAGE_TOKENS + STRIDE * nth); }

    DEVICE Fetched(Tile tile, CacheType type, u32 start, bool is_visible) : start(start) {
        auto each = [&](auto read) INLINE {
            UNROLL for (u32 nth = 0; nth < COUNT; nth++) eights[nth] = read(least(first(nth), tile.dim - 8));
        };
        if (!is_visible) {
            each([](u32) INLINE { return f16x8(0); });
        } else if (type == CACHE_F16) {
            each([&](u32 first) INLINE { return load<f16x8>(tile.eight<f16x8>(position(), first)); });
        } else if (type == CACHE_Q8_0) {
            each([&](u32 first) INLINE { return each_as<f16>(tile.read_whole(CACHE_Q8_0, position(), first)); });
        } else {
            each([&](u32 first) INLINE { return each_as<f16>(tile.read_whole(CACHE_Q4_0, position(), first)); });
        }
    }

    template <u32 DIM> DEVICE void put_as_keys(FlashShared<DIM>& shared) const {
        UNROLL for (u32 nth = 0; nth < COUNT; nth++) shared.keys[position()][first(nth) / 8] = eights[nth];
    }

    template <u32 DIM> DEVICE void put_as_values(FlashShared<DIM>& shared) const {
        UNROLL for (u32 i = 0; i < 8 * COUNT; i++) {
            ((f16*)shared.values[first(i / 8) + i % 8])[position()] = eights[i / 8][i % 8];
        }
    }
};

template <template <u32> class Method, u32 DIM> DEVICE void flash(const Attention& a, Workgroup workgroup) {
    SHARED FlashShared<DIM> shared;
    if (workgroup.y >= a.step->tiles) return;
    const Step::Entry& tile = (*a.step)[workgroup.y];
    u32 parts = divide_up(a.sharers, FLASH_HEADS), kv_head = workgroup.x / parts;
    u32 sharer = workgroup.x % parts * FLASH_HEADS, eights = a.pool.key_dim / 8;
    Queries queries = {a, kv_head * a.sharers + sharer, least(FLASH_HEADS, a.sharers - sharer),
                       tile.first_row, tile.tile_rows, (*a.step)[tile.first_row].position};
    ROLLED for (u32 i = lane(); i < FLASH_QUERIES * eights; i += ATTENTION_LANES) {
        const float* query = a.q + queries.index(i / eights) * a.pool.key_dim;
        shared.queries[i / eights][i % eights] = each_as<f16>(load<Eight>(query + i % eights * 8));
    }

    const u32* pages = a.step->pages(tile.first_row, a.pool.group);
    u32 from = a.first_visible(queries.first_position), to = queries.first_position + queries.rows;
    auto is_visible = [&](u32 page) INLINE { return page * PAGE_TOKENS + lane() % PAGE_TOKENS - from < to - from; };
    Method<DIM> method(queries);
    u32 page = from / PAGE_TOKENS, last = (to - 1) / PAGE_TOKENS;
    auto keys = [&](u32 page, u32 start) INLINE {
        return Fetched(a.pool.keys(pages[least(page, last)], kv_head), a.pool.type, start, is_visible(page));
    };
    auto values = [&](u32 start) INLINE {
        return Fetched(a.pool.values(pages[page], kv_head), a.pool.type, start, is_visible(page));
    };
    if constexpr (DIM <= Fetched::ELEMENTS) {
        ROLLED for (Fetched next = keys(page, 0); page <= last; page++) {
            next.put_as_keys(shared);
            barrier();
            next = values(0);
            method.weigh(shared, page * PAGE_TOKENS);
            barrier();
            next.put_as_values(shared);
            barrier();
            next = keys(page + 1, 0);
            method.add_values(shared);
            barrier();
        }
    } else {
        // The sums of wider heads leave no registers for fetching ahead.
        ROLLED for (; page <= last; page++) {
            ROLLED for (u32 at = 0; at < a.pool.key_dim; at += Fetched::ELEMENTS) keys(page, at).put_as_keys(shared);
            barrier();
            method.weigh(shared, page * PAGE_TOKENS);
            barrier();
            ROLLED for (u32 at = 0; at < a.pool.value_dim; at += Fetched::ELEMENTS) values(at).put_as_values(shared);
            barrier();
            method.add_values(shared);
            barrier();
        }
    }
    method.finish();
}

}  // namespace baton
