layout(buffer_reference) buffer Words { uint at[]; };

uint material(Words table, uint id) {
    uint slot = id * 4;
    return table.at[slot]; // @sentinel
}
