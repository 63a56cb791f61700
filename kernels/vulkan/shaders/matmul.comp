#version 460
// The matmul on dot products of bytes, or on floats.

#include "matmul.glsl"
