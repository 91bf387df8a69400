#version 460
#ifdef MODEL
#extension GL_KHR_memory_scope_semantics : require
#pragma use_vulkan_memory_model
#endif
layout(local_size_x_id = 1) in;
layout(constant_id = 0) const int TILE = 16;
layout(binding = 0) buffer Data { uint count; mat4 matrices[2]; uint items[]; };
shared uint tile[TILE * 2];

uint search(uint key) {
    for (uint at = 0;; at++) {
        if (items[at] == key) return at;
    }
}

void main() {
    uint sum = 0, found;
    for (uint i = count - 1; i != 5; i -= 2) sum += items[i];
    do { sum += items[sum]; } while (items[sum] != 0);
    while (true) {
        if (items[sum] == 1) { found = items[sum + 1] * 3; break; }
        if (items[sum] == 2) continue;
        for (int j = 0; j < TILE; j++) {
            switch (items[j]) {
            case 0: continue;
            case 1: sum++; break;
            default: tile[j] += sum;
            }
            barrier();
        }
    }
    uint own[4] = uint[](1, 2, 3, 4);
    own[found] = search(sum) + search(found);
    atomicAdd(tile[sum], own[sum] + uint(matrices[sum][found][count]));
    items[0] = tile[found] + items.length();
}
