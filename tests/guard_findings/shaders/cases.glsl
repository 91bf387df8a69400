#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_nonuniform_qualifier : require
#extension GL_GOOGLE_include_directive : require
#include "materials.glsl"
// One invocation, the culprit, has the bug that the push constants choose.
layout(push_constant) uniform Push { Words results; Words block; Words table; Words stale; uint bug; uint culprit; uint count; };
#ifdef TEXTURES
layout(binding = 0) uniform sampler2D textures[8];
#endif

uint run(uint who) {
    bool bad = who == culprit;
    if (bug == 0) {
        uint instance = bad ? 253999 : 0;
        return block.at[instance]; // @overrun
    }
    if (bug == 1) {
        uint first = material(table, 0);
        return first + material(table, bad ? 0x07ffffff : 1); // @second call
    }
    if (bug == 2) {
        uint steps = bad ? count : 3, sum = 0;
        for (uint left = steps - 1; left != 0; left--) { // @wrap
            sum += 5;
        }
        return sum;
    }
    if (bug == 3) {
        Words particles = bad ? stale : block;
        return particles.at[0]; // @stale
    }
#ifdef TEXTURES
    uint slot = bad ? bug : who % 2;
    if (bug == 4) {
        return uint(255.5 * texture(textures[nonuniformEXT(slot)], vec2(0.5)).x); // @unwritten
    }
    return uint(255.5 * texture(textures[nonuniformEXT(slot)], vec2(0.5)).y); // @destroyed
#else
    return 0;
#endif
}

#if defined(IS_comp)
layout(local_size_x = 64) in;
#define WHO gl_GlobalInvocationID.x
#elif defined(IS_vert)
#define WHO gl_InstanceIndex * 3 + gl_VertexIndex
#else
#define WHO uint(gl_FragCoord.y) * 8 + uint(gl_FragCoord.x)
#endif

void main() {
    uint who = WHO;
    uint result = run(who); // @run
    results.at[bug * 64 + who] = result + 1;
#ifdef IS_vert
    gl_Position = vec4(0);
#endif
}
