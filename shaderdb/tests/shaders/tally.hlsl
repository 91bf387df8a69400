RWStructuredBuffer<uint> totals : register(u2);

void tally(uint index)
{
    totals[index] = 7; // @store
}

[numthreads(4, 2, 1)]
void main(uint3 id : SV_DispatchThreadID)
{
    tally(id.x); // @call
}
