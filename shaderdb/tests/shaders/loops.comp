#version 460
layout(local_size_x_id = 3) in;
layout(push_constant) uniform Push { uint unrelated; uint count; float limit; uvec2 range; } push;
layout(binding = 0) coherent buffer Data { uint v[]; };

uint repeat(uint times) {
    uint sum = 0;
    for (uint i = 0; i < times; i++) sum += v[i]; // @parameter
    return sum;
}

uint early(uint x) {
    if (x == 0) return 1;
    if (x == 1) return v[1];
    return v[x];
}

void main() {
    uint sum = early(push.unrelated);
    for (uint i = 0; i < 100; i++) {
        if (v[i] == 7) continue;
        sum += push.unrelated;
    }
    for (uint i = push.count - 1; i != 0; i--) { // @count-down
        for (uint j = 0; j < 100; j++) sum += v[j];
    }
    if (push.unrelated > 1) {
        for (uint i = 0; i < 100; i++) sum += v[i];
    }
    while (atomicAdd(v[0], 0) == 0) { // @spin
        sum++;
    }
    bool done = false;
    while (!done) { // @flag
        if (v[sum++] == 0) done = true;
    }
    for (float x = 0; ; x += 1) { // @break
        if (x > push.limit) break;
        sum++;
    }
    for (uint i = 0; i < push.range.y; i++) { // @outer
        for (uint j = 0; j < i; j++) { // @triangle
            sum += j;
        }
    }
    uint retries = 0;
    while (retries < 100) { // @retry
        if (v[sum++] == 1) continue;
        retries++;
    }
    for (uint i = 0; i < gl_GlobalInvocationID.x; i++) sum += i; // @invocation
    do { sum += v[3]; } while (false);
    v[2] = sum + repeat(push.count);
}
