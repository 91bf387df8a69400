struct Particle { float3 position; uint age; };
struct Push { uint count; Particle* particles; uint* ages; uint64_t raw; };
[[vk::push_constant]] ConstantBuffer<Push> push;
[[vk::binding(2, 1)]] RWStructuredBuffer<uint> totals;

void record(uint* ages, uint index, uint age)
{
    ages[index] = age; // @store
}

[shader("compute")]
[numthreads(16, 1, 1)]
void main(uint3 id : SV_DispatchThreadID)
{
    for (uint i = 0; i < push.count; i++) // @loop
    {
        uint age = push.particles[id.x + i].age; // @read
        record(push.ages, i, age); // @call
    }
    for (uint i = 0; i < 100; i++)
        totals[i] = i; // @descriptor
    push.particles[2].age = 0; // @constant
    *(uint*)(push.raw + 8) = 1; // @integer
}
