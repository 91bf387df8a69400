#version 450
#extension GL_EXT_buffer_reference : require
layout(local_size_x = 1) in;
layout(buffer_reference, std430) buffer Floats { float at[]; };
layout(push_constant) uniform Push { Floats source; Floats target; uint count; } push;
layout(set = 0, binding = 1) uniform sampler2D weights;

void main() {
    uint index = gl_GlobalInvocationID.x;
    float sum = push.source.at[index];
    for (uint left = push.count - 1; left != 0; left--) {
        sum += textureLod(weights, vec2(sum), 0).x;
    }
    push.target.at[index] = sum;
    push.source.at[index + 1] += 1.0;
}
