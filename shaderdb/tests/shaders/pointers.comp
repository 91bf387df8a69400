#version 460
#extension GL_EXT_buffer_reference2 : require
#extension GL_EXT_buffer_reference_uvec2 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
layout(local_size_x = 8, local_size_y = 4) in;

layout(buffer_reference, std430) buffer Words { uint v[]; };
layout(buffer_reference) buffer Node;
layout(buffer_reference, std430) buffer Node { Node next; uint value; vec3 position; };
struct Pair { Words left; Words right; };

layout(push_constant) uniform Push {
    Words source;
    Words target;
    uint64_t raw;
    uvec2 halves;
    Node head;
    Pair pair;
    Words table[2];
    uint count;
    uint64_t unused;
} push;
layout(set = 1, binding = 3) readonly buffer Scene { Words words; } scene;
layout(set = 0, binding = 0) buffer Idle { uint idle; };

Words cursor;

void put(Words into, uint index, uint value) {
    into.v[index] = value; // @parameter
}

void choose(out Words chosen) {
    chosen = push.source;
}

Words advance(Words base) {
    return Words(uint64_t(base) + 32);
}

void main() {
    uint id = gl_GlobalInvocationID.x;
    uint sum = push.source.v[id]; // @read
    put(push.target, id, sum); // @call
    atomicAdd(push.target.v[5], 1); // @atomic
    Words(push.raw + 16).v[1] = sum; // @integer
    Words(push.raw + uint64_t(push.count) * 4).v[0] = sum; // @scaled
    Words(push.halves).v[2] = sum; // @pair
    uint carry;
    uint low = uaddCarry(push.halves.x, push.count, carry);
    Words(uvec2(low, push.halves.y + carry)).v[0] = sum; // @carry
    Node second = push.head.next; // @link
    second.position = vec3(sum); // @chained
    scene.words.v[0] = sum; // @descriptor
    Pair pair = push.pair;
    pair.right.v[0] = sum; // @member
    push.table[id & 1].v[0] = sum; // @table
    Words either = push.source;
    if (sum > 3) either = push.target;
    either.v[0] = sum; // @either
    Words reused = push.source;
    reused.v[7] = sum; // @first-use
    reused = push.target;
    reused.v[7] = sum; // @second-use
    Words chosen;
    choose(chosen);
    chosen.v[3] = sum; // @out
    cursor = advance(push.target);
    cursor.v[0] = sum; // @returned
    uint64_t walking = push.raw;
    for (uint i = 0; i < push.count; i++) { // @loop
        Words(walking).v[0] = i; // @walking
        walking += 4;
    }
    Words(uint64_t(id) << 20).v[0] = sum; // @made-up
}
