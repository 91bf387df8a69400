#version 460
#extension GL_EXT_nonuniform_qualifier : require
layout(binding = 0) uniform texture2D textures[];
layout(binding = 1) uniform sampler samplers[4];
layout(binding = 2) uniform sampler2DShadow shadows[8];
layout(binding = 3, r32ui) uniform uimage2D counters[2];
layout(binding = 4) uniform samplerBuffer texels;
layout(set = 1, binding = 0) uniform Material { vec4 colours[1]; } materials[];
layout(set = 1, binding = 1) readonly buffer Lights { vec3 at[]; } lights[];
layout(location = 0) in vec2 uv;
layout(location = 1) flat in int index;
layout(location = 0) out vec4 colour;

vec4 shade(texture2D image, sampler filtering) {
    return textureOffset(sampler2D(image, filtering), uv * lights[0].at[index].xy, ivec2(1), 0.5);
}

void main() {
    colour = shade(textures[nonuniformEXT(index)], samplers[index]) + shade(textures[0], samplers[1]);
    colour += texture(nonuniformEXT(sampler2D(textures[index], samplers[0])), materials[index].colours[index].xy);
    colour.x += texture(shadows[nonuniformEXT(index)], vec3(uv, 0.5)) + textureSize(shadows[index], 0).x;
    colour.y += imageAtomicAdd(counters[index], ivec2(gl_FragCoord), 1) + texelFetch(texels, index).x;
    colour.xyz += lights[nonuniformEXT(index)].at[index];
    if (colour.a < 0.5) discard;
}
