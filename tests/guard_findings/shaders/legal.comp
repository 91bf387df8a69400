#version 460
#extension GL_EXT_buffer_reference2 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
// Unusual, and legal, until `slip` is set.
layout(local_size_x = 8) in;
layout(constant_id = 0) const int TILE = 8;
layout(buffer_reference, buffer_reference_align = 4) buffer Word { uint value; };
layout(buffer_reference, buffer_reference_align = 4) buffer Words { uint at[]; };
layout(buffer_reference) buffer Node;
layout(buffer_reference, buffer_reference_align = 16) buffer Node { Node next; uint value; };
layout(push_constant) uniform Push { Words first; Words end; Words biased; Node list; uint64_t offset; uint slip; };
layout(binding = 0) buffer Results { uint results[]; };
layout(binding = 1) uniform Table { uvec4 rows[1]; };
shared uint tile[TILE];

uint read(Words from, int index) { return from.at[index]; }
void advance(inout Word word) { word += 1; }

uint find(uint key) {
    for (uint at = 0;; at++) {
        if (first.at[at] == key) return at;
    }
}

void main() {
    int who = int(gl_LocalInvocationIndex);
    uint sum = read(first, who) + read(end, -1 - who) + read(biased, 100000 + who);
    // The start differs by invocation, as far as lavapipe knows: it would else load from the null.
    for (Node node = Node(uint64_t(list) + (sum >> 20)); uint64_t(node) != 0; node = node.next) sum += node.value;
    Word word = Word(first);
    for (int i = 0; i < 15; i++) advance(word);
    sum += word.value + Word(offset + uint64_t(first)).value + rows[who % 4].w + find(who + 100);
    uint found;
    while (true) {
        if (sum % 7 == 0) { found = sum / 7; break; }
        if (sum++ % 2 == 0) continue;
        sum += 2;
    }
    uint own[3] = uint[](sum, found, 5);
    // Exactly as often as the limit allows.
    for (int i = 0; i < 1000; i++) own[i % 3] += i;
    int round = 0;
    do {
        tile[who] = own[who % 3];
        barrier();
        own[round] += tile[TILE - 1 - who];
        barrier();
    } while (++round < 3);
    results[who] = own[0] ^ own[1] ^ own[2];
    if (slip != 0) results[who] = first.at[slip]; // @slip
}
