#version 450
#extension GL_EXT_buffer_reference : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
layout(local_size_x = 64, local_size_y = 2) in;
layout(buffer_reference, std430) buffer Words { uint count; uint at[]; };
layout(push_constant) uniform Push { Words words; uint first; int back; uvec2 size; };
layout(binding = 0) buffer Data { uint data[]; };

void put(uint index) {
    words.at[index] = 1; // @parameter
}

void spoil(inout uint index) {
    index = data[1];
}

void main() {
    uint id = gl_GlobalInvocationID.x;
    uvec2 pixel = gl_GlobalInvocationID.xy;
    words.at[id] = 2; // @id
    if (id < first) {
        words.at[first + id] = 3; // @pushed
    }
    words.at[pixel.y * size.x + pixel.x] = 4; // @row
    words.at[gl_LocalInvocationIndex] = 5; // @local
    words.at[data[id] & 15] = 6; // @masked
    words.at[min(data[id], 9u)] = 7; // @least
    words.at[id / 32] = 8; // @quotient
    Words(uint64_t(words) + uint64_t(id) * 4).at[0] = 17; // @integer
    put(gl_WorkGroupID.x);

    words.at[data[id]] = 9; // @data
    words.at[id - 1] = 10; // @minus
    words.at[int(id) + back] = 11; // @negative
    words.at[id * 0x1000000] = 12; // @wraps
    Words(uint64_t(words) + data[id]).at[0] = 18; // @integer-data
    uint changed = id;
    spoil(changed);
    words.at[changed] = 13; // @inout
    uvec2 part = pixel;
    part.x = data[2];
    words.at[part.x] = 14; // @part
    uint unset;
    if (data[3] != 0) {
        unset = id;
    }
    words.at[unset] = 15; // @unset
    for (uint walk = id; data[walk] != 0; walk++) {
        words.at[walk] = 16; // @walk
    }
}
