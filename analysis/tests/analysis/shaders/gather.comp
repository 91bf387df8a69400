#version 450
#extension GL_EXT_buffer_reference : require
layout(local_size_x = 1) in;
layout(buffer_reference, std430) buffer Floats { float at[]; };
layout(push_constant) uniform Push { Floats source; Floats target; } push;
layout(set = 0, binding = 0) buffer Table { uint entries[]; } table;

void main() {
    uint index = table.entries[gl_GlobalInvocationID.x];
    push.target.at[0] = push.source.at[index];
    push.source.at[index] = 0.0;
}
