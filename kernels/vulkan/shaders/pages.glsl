// Finds keys and values. A page holds each KV head in turn: a tile of its 32 keys, and then a tile of its 32 values.

#include "pool.glsl"

layout(constant_id = 5) const uint KEY_DIM = 128;
layout(constant_id = 6) const uint VALUE_DIM = 128;

const uint BYTES_OF_32 = DTYPE == F32 ? 128 : DTYPE == F16 ? 64 : DTYPE == Q8_0 ? 34 : 18;
const uint KEY_TILE_BYTES = KEY_DIM * BYTES_OF_32;
const uint HEAD_BYTES = (KEY_DIM + VALUE_DIM) * BYTES_OF_32;

// Where a KV head starts in the page that holds `position`.
Address head_in_page(Address table, uint position, uint kv_head) {
    return page_in_pool(load4(table, 4 * (position / PAGE_TOKENS)), args.kv_heads * HEAD_BYTES) + kv_head * HEAD_BYTES;
}

Tile keys_at(Address head) { return Tile(head, PAGE_TOKENS, KEY_DIM); }
Tile values_at(Address head) { return Tile(head + KEY_TILE_BYTES, PAGE_TOKENS, VALUE_DIM); }
