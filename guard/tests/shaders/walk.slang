struct Node { Node* next; uint value; };
struct Push { Node* first; uint* words; uint count; };
[[vk::push_constant]] ConstantBuffer<Push> push;
RWStructuredBuffer<float3> positions;
groupshared uint tile[8];

uint find(Node* node, uint key) {
    while (true) {
        if (node.value == key) return key + 1;
        node = node.next;
    }
}

[numthreads(8, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint* word = push.words + id.x;
    uint last = 0;
    for (uint i = push.count - 1; i != 3; i--, word++) {
        if (*word == 7) { last = word[1]; break; }
        tile[i] += find(push.first, *word);
    }
    positions[last].y = tile[id.y];
}
