// Four words for each material.

uint material(uint* table, uint id) {
    uint slot = id * 4;
    return table[slot]; // @sentinel
}
