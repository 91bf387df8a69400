#version 460
#extension GL_EXT_buffer_reference : require
#extension GL_KHR_shader_subgroup_ballot : require

layout(local_size_x = 8, local_size_y_id = 4) in;
layout(constant_id = 3) const uint CASE = 99;
// It shares its id with the group's height, and the scene sets neither.
layout(constant_id = 4) const uint BLOCK = 320;

layout(binding = 0) buffer Data { uint words[]; } data;
layout(buffer_reference) buffer Words { uint words[]; };
layout(push_constant) uniform Push { Words pointer; uint forty; };

struct Cell { uint row; vec2 centre; };

shared uint contested;

uint offset_of(Cell cell) {
    return cell.row * 3u; // @product
}

void main() {
    uint who = gl_GlobalInvocationID.x; // @first
    if (CASE == 0) {
        Cell cell = Cell(data.words[who], vec2(0.5, 1.5)); // @read
        uint index = offset_of(cell) + forty; // @sum
        data.words[index + 100u] = who; // @overrun
    } else if (CASE == 1) {
        uint sum = 0u;
        for (uint i = 0u; i < forty; i++) {
            sum += data.words[8u + i]; // @round
        }
        if (who == 5u) data.words[sum] = 1u; // @late
    } else if (CASE == 2) {
        uint index = data.words[who] + 100u;
        if (index <= 255u) { // @test
            data.words[index] = 1u;
        }
    } else if (CASE == 3) {
        data.words[uint(float(forty) * 100.0)] = 1u;
    } else if (CASE == 4) {
        data.words[(1000u << forty) | 1024u] = 1u;
    } else if (CASE == 5) {
        uint unset;
        if (forty == 0u) unset = 1u;
        data.words[unset | 1024u] = 1u;
    } else if (CASE == 6) {
        contested = who;
        data.words[contested + atomicAdd(data.words[9], 1u) + 1000u] = 1u;
    } else if (CASE == 7) {
        pointer.words[pointer.words[who]] = who; // @pointer
    } else if (CASE == 8) {
        uint table[4];
        for (uint i = 0u; i < forty; i++) {
            table[i] = i;
        }
        data.words[who] = table[who & 3u];
    } else if (CASE == 9) {
        uint unset;
        uint first = subgroupBroadcastFirst(unset) + 5u;
        if (first == 5u) data.words[0] = 1u;
        data.words[data.words[7] + (first & 1u)] = 1u;
    } else if (CASE == 10) {
        uint limit = data.words[7];
        if (data.words[3] > 1u) {
            uint limit = 100u;
            data.words[0] = limit;
        }
        data.words[1] = 0u; // @unhidden
        data.words[min(limit, data.words[200] * 2u)] = 1u;
    } else if (CASE == 11) {
        uint fixed_index = 60u;
        if (data.words[3] > 1u) data.words[0] = 1u;
        data.words[fixed_index * 10u] = 1u;
    } else if (CASE == 12) {
        uint rounds = 0u;
        do {
            rounds++;
        } while (rounds < forty); // @until
        data.words[0] = rounds;
    } else if (CASE == 13) {
        float product = uintBitsToFloat(0x3f800000u + forty) * float(who); // @float
        data.words[who] = uint(product + 1.0);
    } else if (CASE == 14) {
        data.words[data.words[3] * BLOCK + gl_WorkGroupSize.y] = 1u;
    } else if (CASE == 15) {
        uint seen[8] = uint[8](0, 0, 0, 0, 0, 0, 0, 0);
        int exponent;
        frexp(uintBitsToFloat(data.words[70]), exponent);
        seen[exponent & 7] = 1u;
        uint index = seen[0] + 1000u;
        data.words[index] = 1u;
    } else if (CASE == 16) {
        uint base;
        if (forty == 0u) base = 1u;
        data.words[(base * 4u + data.words[5]) | 1024u] = 1u;
    } else if (CASE == 17) {
        uint sum = 0u;
        for (uint i = 254u; i < data.words[7]; i++) {
            if (i != data.words[3]) sum += data.words[i];
        }
        data.words[0] = sum;
    } else if (CASE == 18) {
        uint good = data.words[9];
        data.words[data.words[1] != 0u ? 0xffffu : good] = 1u;
    } else if (CASE == 19) {
        uint rounds = 0u;
        do {
            rounds++;
        } while (rounds < forty);
        data.words[rounds + 1000u] = 1u;
    }
}
