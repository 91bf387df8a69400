#version 460
#extension GL_EXT_buffer_reference : require
// It has no 64-bit integers.
layout(local_size_x = 64) in;
layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
struct Probe { Words base; int index; uint result; };
layout(binding = 0) buffer Probes { Probe probes[]; };

void main() {
    // Several in a row, so that one meets the range that another has cached.
    for (uint at = gl_GlobalInvocationID.x * 4; at < gl_GlobalInvocationID.x * 4 + 4; at++) {
        probes[at].result = probes[at].base.at[probes[at].index];
    }
}
