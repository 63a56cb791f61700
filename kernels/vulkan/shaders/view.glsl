// Reads a value, or a slice of one in place.

uint view_index(View view, uint index) {
    return view.len == view.period ? index : index / view.len * view.period + index % view.len;
}

float view_float(View view, uint row, uint index) {
    return load_float(float_row(view.base, row, view.stride), view_index(view, index));
}

// Values from `end` on read as zero.
Eight view_floats(View view, uint row, uint first, uint end) {
    if (ALIGNED) return load_floats(float_row(view.base, row, view.stride), view_index(view, first), 0);
    Eight values;
    [[unroll]] for (uint i = 0; i < SINGLES; i++) {
        float value = view_float(view, row, min(first + i, end - 1));
        values[i / 4][i % 4] = first + i < end ? value : 0.0;
    }
    return values;
}
