// Pairs of a row and one of its experts, sorted into bundles. `kernels/gpu/src/experts.rs` has the layout.

// The offset of an entry's first word, which is a pair. The other three are a bundle.
uint grouping_entry(uint nth) { return 16 + 16 * nth; }
