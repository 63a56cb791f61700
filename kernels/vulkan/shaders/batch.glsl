// Reads the description of a step, which `baton_gpu::StepTable` writes.

const uint PAGE_TOKENS = 32;

uint batch_rows(Address batch) { return load4(batch, 0); }
uint batch_tiles(Address batch) { return load4(batch, 8); }

uint entry_word(Address batch, uint entry, uint word) { return load4(batch, 16 + 32 * entry + 4 * word); }

uint token_of(Address batch, uint row) { return entry_word(batch, row, 0); }
uint position_of(Address batch, uint row) { return entry_word(batch, row, 1); }
uint selected_row(Address batch, uint nth) { return entry_word(batch, nth, 4); }
uint first_row_of_tile(Address batch, uint tile) { return entry_word(batch, tile, 5); }
uint rows_of_tile(Address batch, uint tile) { return entry_word(batch, tile, 6); }
// The rows of a sequence that begins with this tile, or else 0.
uint rows_from_tile(Address batch, uint tile) { return entry_word(batch, tile, 7); }

// The page ids of a row's sequence in one group of states.
Address table_of(Address batch, uint row, uint state_group) {
    return batch + 4 * (entry_word(batch, row, 2) + state_group * entry_word(batch, row, 3));
}
