#version 460

layout(local_size_x = 64) in;

struct Light {
    vec3 position;
    float radius;
    vec3 colour;
    float power;
};

layout(set = 0, binding = 0) readonly buffer Lights {
    uint count;
    uint mask;
    Light all[];
} lights;

layout(set = 0, binding = 1) writeonly buffer Pixels {
    vec4 colours[];
} pixels;

vec3 shade(Light light, vec3 position, vec3 normal) {
    vec3 towards = light.position - position;
    float distance = length(towards);
    float falloff = clamp(1.0 - distance / light.radius, 0.0, 1.0);
    vec3 halfway = normalize(towards / distance + vec3(0.0, 0.0, 1.0));
    float diffuse = max(dot(normal, towards / distance), 0.0);
    float specular = pow(max(dot(normal, halfway), 0.001), 32.0);
    return light.colour * light.power * falloff * falloff * (diffuse + specular);
}

// Each pixel goes over its tile's lights.
void main() {
    uint pixel = gl_GlobalInvocationID.x;
    vec3 position = vec3(pixel % 2048u, pixel / 2048u, 0.0) / 256.0;
    vec3 normal = normalize(vec3(0.1, 0.2, 1.0) + position * 0.01);
    uint first = gl_WorkGroupID.x, count = lights.count, mask = lights.mask;
    vec3 sum = vec3(0.0);
    for (uint i = 0u; i < count; i++) {
        sum += shade(lights.all[(first + i) & mask], position, normal);
    }
    pixels.colours[pixel] = vec4(sum, 1.0);
}
