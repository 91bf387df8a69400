#version 460
layout(local_size_x = 8) in;
layout(binding = 0) uniform sampler2D textures[8];
layout(push_constant) uniform Push { uint slot; uint kind; };
layout(set = 1, binding = 0) buffer Results { uint results[]; };
layout(set = 1, binding = 1) buffer Unwritten { uint unwritten[]; };

float fetch(sampler2D image) { return textureLod(image, vec2(0.5), 0).x; } // @passed
float pass_on(sampler2D image) { return fetch(image); }

void main() {
    float value = 0;
    if (kind == 0) value = pass_on(textures[0]) + pass_on(textures[slot]);
    if (kind == 1) value = textureSize(textures[slot], 0).x; // @past the array
    if (kind == 2) value = unwritten[slot]; // @buffer
    results[kind] = 1 + uint(value + 0.5);
}
