// scatter.naga.spv is this file through naga 30, with WriterFlags::DEBUG and Options::debug_info;
// scatter.naga-release.spv is the same without either.
@group(1) @binding(2) var<storage, read_write> cells: array<u32>;

fn scatter(index: u32) {
    cells[index * 3u] = index; // @store
}

@compute @workgroup_size(8, 2)
fn main(@builtin(global_invocation_id) id: vec3<u32>) {
    for (var i = 0u; i < cells[0]; i++) { // @loop
        scatter(id.x + i); // @call
    }
}
