#include "materials.slang"
// One invocation, the culprit, has the bug that the push constants choose.
struct Push { uint* results; uint* block; uint* table; uint* stale; uint bug; uint culprit; uint count; };
[[vk::push_constant]] ConstantBuffer<Push> push;
#ifdef TEXTURES
[[vk::binding(0)]] Sampler2D textures[8];
#endif
#ifdef IS_frag
#define SAMPLE Sample(float2(0.5))
#else
#define SAMPLE SampleLevel(float2(0.5), 0)
#endif

uint run(uint who) {
    bool bad = who == push.culprit;
    if (push.bug == 0) {
        uint instance = bad ? 253999 : 0;
        return push.block[instance]; // @overrun
    }
    if (push.bug == 1) {
        uint first = material(push.table, 0);
        return first + material(push.table, bad ? 0x07ffffff : 1); // @second call
    }
    if (push.bug == 2) {
        uint steps = bad ? push.count : 3, sum = 0;
        for (uint left = steps - 1; left != 0; left--) { // @wrap
            sum += 5;
        }
        return sum;
    }
    if (push.bug == 3) {
        uint* particles = bad ? push.stale : push.block;
        return particles[0]; // @stale
    }
#ifdef TEXTURES
    uint slot = bad ? push.bug : who % 2;
    if (push.bug == 4) {
        return uint(255.5 * textures[NonUniformResourceIndex(slot)].SAMPLE.x); // @unwritten
    }
    return uint(255.5 * textures[NonUniformResourceIndex(slot)].SAMPLE.y); // @destroyed
#else
    return 0;
#endif
}

#if defined(IS_comp)
[shader("compute")] [numthreads(64, 1, 1)]
void main(uint3 id : SV_DispatchThreadID) {
    uint who = id.x;
#elif defined(IS_vert)
[shader("vertex")]
float4 main(uint vertex : SV_VulkanVertexID, uint instance : SV_VulkanInstanceID) : SV_Position {
    uint who = instance * 3 + vertex;
#else
[shader("fragment")]
void main(float4 pixel : SV_Position) {
    uint who = uint(pixel.y) * 8 + uint(pixel.x);
#endif
    uint result = run(who); // @run
    push.results[push.bug * 64 + who] = result + 1;
#ifdef IS_vert
    return float4(0);
#endif
}
