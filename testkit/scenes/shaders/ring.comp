#version 460

layout(local_size_x = 8) in;

layout(set = 0, binding = 0) buffer Ring {
    uint head;
    uint capacity;
    uint slots[];
} ring;

uint slot_of(uint position) {
    return position % ring.capacity;
}

// Each invocation appends one spark to a ring buffer.
void main() {
    uint spark = gl_GlobalInvocationID.x;
    uint slot = slot_of(ring.head + spark);
    ring.slots[slot] = spark;
}
