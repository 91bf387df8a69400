#version 460
#extension GL_EXT_buffer_reference : require

layout(local_size_x = 1) in;

layout(buffer_reference, buffer_reference_align = 4) buffer Heights { float values[]; };

layout(push_constant) uniform Push {
    Heights heights;
    float ground;
};

void settle(uint particle) {
    heights.values[particle] = ground; // Crashes: the examples never set `heights`.
}

void main() {
    settle(gl_GlobalInvocationID.x);
}
