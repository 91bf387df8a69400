#version 460
#extension GL_EXT_buffer_reference : require
layout(buffer_reference) buffer Words { uint at[]; };
layout(push_constant) uniform Push { Words heights; Words results; uint slip; };

void main() {
    // On a target of 7 by 7, the helpers that complete the last quads read past the end.
    uint pixel = uint(gl_FragCoord.y) * 7 + uint(gl_FragCoord.x);
    float slope = dFdx(float(heights.at[pixel]));
    results.at[pixel] = 1 + uint(abs(slope));
    if (slip != 0) results.at[slip] = 0; // @slip
}
