#version 460
#extension GL_EXT_buffer_reference2 : require
#extension GL_EXT_shader_explicit_arithmetic_types_int64 : require
#ifdef MODEL
#extension GL_KHR_memory_scope_semantics : require
#pragma use_vulkan_memory_model
#endif
layout(buffer_reference) buffer Node;
struct Link { Node to; float weight; };
layout(buffer_reference, buffer_reference_align = 16) buffer Node { Node next; Link link; uint value; };
layout(buffer_reference) buffer Words { uint at[]; };
layout(push_constant) uniform Push { Node first; Words words; uint64_t raw; uint64_t offset; uint count; };

Node cursor;

Node advance(Node node, uint by) { return node + by; }
void step(inout Node node) { node = node.next; }
uint read(Words from, uint index) { return from.at[index]; }

void main() {
    uint sum = read(words, count) + read(Words(raw), count);
    Node node = first;
    while (uint64_t(node) != 0) {
        Link link = node.link;
        sum += advance(link.to, sum).value;
        step(node);
    }
    cursor = sum > 3 ? first : node;
    atomicAdd(cursor.value, 1);
    Words(raw + offset).at[0] = sum;
    Words(raw - uint64_t(sum) * 4).at[offset > 1 ? 1 : 0] = uint(double(sum) * 0.5);
}
