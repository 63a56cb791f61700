// A value, or a slice of one that is read in place: `len` elements of every `period`.

struct View {
    // The first element that it keeps.
    Address base;
    uint period;
    uint len;
};

// `width` is the view's own.
Address view_row(View view, uint row, uint width) { return float_row(view.base, row, width / view.len * view.period); }

uint view_index(View view, uint index) { return index / view.len * view.period + index % view.len; }

float view_float(View view, uint row, uint width, uint index) {
    return load_float(view_row(view, row, width), view_index(view, index));
}

// Values from `end` on read as zero.
Eight view_floats(View view, uint row, uint width, uint first, uint end) {
    if (ALIGNED) return load_floats(view_row(view, row, width), view_index(view, first), 0);
    Eight values;
    [[unroll]] for (uint i = 0; i < SINGLES; i++) {
        float value = view_float(view, row, width, min(first + i, end - 1));
        values[i / 4][i % 4] = first + i < end ? value : 0.0;
    }
    return values;
}
