// A matmul's input once it is rounded. A row of `cols` values takes 3 * cols bytes.
//
//   as bytes:   from 0, a signed byte a value; from 2 * cols, for each 32 values, their scale and their sum as f32
//   as pairs:   the same for codes of 15 bits, whose low FINE_BITS are in a second byte a value, from cols
//   as halves:  from 0, an f16 a value; at 2 * cols, the f32 that they were all divided by to stay in range

const int FINE_BITS = 7;

Address prepared_row(Address prepared, uint row, uint cols) { return prepared + Address(row) * (3 * cols); }

uint scales_offset(uint cols) { return 2 * cols; }
