#version 460
// The matvec on pairs of f16.

#define HALF_PRODUCTS
#include "matvec.glsl"
