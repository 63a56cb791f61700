#version 460
// The matmul on pairs of f16.

#define HALF_PRODUCTS
#include "matmul.glsl"
