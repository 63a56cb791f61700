#version 460
// Moves each span's last rows of a value to its front. No row moves back, so a lane can move its element (x) of one
// after another in place.

#include "prelude.glsl"
#include "generated/compact.glsl"
#include "step.glsl"

layout(buffer_reference, buffer_reference_align = 4) buffer Element { uint value; };

Element element_of(uint row, uint index) { return Element(float_row(args.value, row, args.width) + 4 * index); }

void main() {
    uint index = gl_WorkGroupID.x * LANES + lane_index();
    if (index >= args.width) return;
    for (uint row = 0; row < step_rows(args.step); row++) {
        element_of(row, index).value = element_of(origin_of(args.step, row), index).value;
    }
}
