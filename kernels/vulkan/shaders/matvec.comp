#version 460
// The matvec on dot products of bytes, or on floats.

#include "matvec.glsl"
