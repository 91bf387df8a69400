#version 460
#extension GL_EXT_buffer_reference2 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
layout(local_size_x = 8) in;
layout(constant_id = 0) const int TILE = 8;
layout(buffer_reference, buffer_reference_align = 4) buffer Word { uint value; };
layout(push_constant) uniform Push { Word pointer; int index; uint kind; };
layout(binding = 0) buffer Results { uint results[]; };
layout(binding = 1) uniform Settings { uvec4 near; uvec4 far; };
shared uint tile[TILE];

void advance(inout Word word, int by) { word += by; }

uint search(uint key) {
    for (uint at = 1;; at += 2) { // @returning loop
        if (at == key) return at;
    }
}

void main() {
    uint who = gl_LocalInvocationIndex, sum = 0;
    int at = who == 3 ? index : 0;
    float scale = 0.25;
    if (kind == 0) tile[at] = who; // @shared
    if (kind == 1) {
        uint own[4] = uint[](1, 2, 3, 4);
        sum = own[int(at * scale)]; // @private
    }
    if (kind == 2) atomicAdd(results[at], 0); // @storage
    if (kind == 3) sum = who == 3 ? far.y : near.x; // @uniform
    if (kind == 4 && who == 3) sum = pointer.value; // @null
    if (kind == 5 && who == 3) atomicAdd(pointer.value, 1); // @wild
    if (kind == 6 && who == 3) {
        Word word = pointer;
        advance(word, at);
        word.value = 99; // @walk
    }
    if (kind == 7) {
        for (uint round = 1; round != index; round += 2) { // @barrier loop
            tile[who] = round;
            barrier();
            sum = tile[7 - who];
            barrier();
        }
    }
    if (kind == 8 && who == 3) {
        for (uint outer = 1; outer != index; outer += 2) { // @outer loop
            for (uint inner = 1; inner != index; inner += 2) sum++; // @inner loop
        }
    }
    if (kind == 9) sum = search(who == 3 ? index : 5);
    if (kind == 10) sum = tile[index]; // @same for all
    results[8 + kind * 8 + who] = sum + 1;
}
