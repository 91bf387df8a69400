#version 460
#extension GL_EXT_ray_query : require
#if defined(IS_task) || defined(IS_mesh)
#extension GL_EXT_mesh_shader : require
#endif
#ifdef IS_rgen
#extension GL_EXT_ray_tracing : require
layout(location = 0) rayPayloadEXT float payload;
#endif
#if defined(IS_tesc)
layout(vertices = 3) out;
#elif defined(IS_tese)
layout(triangles) in;
#elif defined(IS_geom)
layout(points) in;
layout(points, max_vertices = 1) out;
#elif defined(IS_mesh)
layout(points, max_vertices = 1, max_primitives = 1) out;
#endif
layout(binding = 0) buffer Data { uint index; uint items[]; };
layout(binding = 1) uniform accelerationStructureEXT scenes[2];

void main() {
    rayQueryEXT query;
    rayQueryInitializeEXT(query, scenes[index], 0, 255, vec3(0), 0, vec3(1), 1);
    while (rayQueryProceedEXT(query)) {}
    items[index] = rayQueryGetIntersectionTypeEXT(query, true);
#if defined(IS_rgen)
    traceRayEXT(scenes[index], 0, 255, 0, 0, 0, vec3(gl_LaunchIDEXT), 0, vec3(1), 1, 0);
#elif defined(IS_task)
    EmitMeshTasksEXT(items[1], 1, 1);
#elif defined(IS_vert)
    items[gl_VertexIndex] = 1;
#endif
}
