#version 460
#extension GL_EXT_shader_16bit_storage : require
#extension GL_EXT_shader_8bit_storage : require
#extension GL_EXT_buffer_reference : require
// It may load and convert these types, and do nothing else with them. It has no 64-bit integers.
layout(buffer_reference) buffer Halves { f16vec4 at[]; };
layout(binding = 0) buffer Bytes { uint8_t bytes[]; };
layout(binding = 1) buffer Shorts { int16_t shorts[]; } shorts[2];
layout(push_constant) uniform Push { Halves halves; uint index; };

void main() {
    int sum = int(shorts[index].shorts[uint(bytes[index])]);
    halves.at[sum] = halves.at[index];
}
