// Scores are kept times log2(e), so that their exponential is one instruction.

const float LOG2_E = 1.4426950409;
// Below every score, and the logarithm of an empty total. It is finite, so that a difference of two is not NaN.
const float LOWEST = -1e38;
// The score of a position that a row cannot see.
const float UNSEEN = -3e38;
