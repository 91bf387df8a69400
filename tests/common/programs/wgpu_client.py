"""Runs two compute passes and a render pass through wgpu, and prints what they made."""

import hashlib
from array import array

import wgpu
from wgpu.backends.wgpu_native.extras import set_instance_extras

SIDE = 32
SHADER = """
@group(0) @binding(0) var<storage, read_write> values: array<u32>;
var<workgroup> tile: array<u32, 64>;

@compute @workgroup_size(64)
fn smooth_values(@builtin(global_invocation_id) id: vec3<u32>,
                 @builtin(local_invocation_index) lane: u32) {
    tile[lane] = values[id.x];
    workgroupBarrier();
    var sum = 0u;
    for (var i = 0u; i <= lane; i++) { sum = sum * 31u + tile[i]; }
    values[id.x] = sum;
}

@vertex
fn corner(@builtin(vertex_index) i: u32) -> @builtin(position) vec4<f32> {
    var corners = array(vec2(-1.0, -1.0), vec2(3.0, -1.0), vec2(-1.0, 3.0));
    return vec4(corners[i], 0.0, 1.0);
}

@fragment
fn paint(@builtin(position) at: vec4<f32>) -> @location(0) vec4<f32> {
    return unpack4x8unorm(values[u32(at.y) * 32u + u32(at.x)]);
}
"""


def main() -> None:
    # Only with this flag does wgpu pass its labels and names on.
    set_instance_extras(backends=["Vulkan"], flags=["Debug"])
    device = wgpu.gpu.request_adapter_sync().request_device_sync()
    module = device.create_shader_module(code=SHADER)
    values = device.create_buffer_with_data(
        label="values", data=array("I", range(SIDE * SIDE)), usage="STORAGE|COPY_SRC"
    )
    picture = device.create_texture(
        size=(SIDE, SIDE, 1), format="rgba8unorm", usage="RENDER_ATTACHMENT|COPY_SRC"
    )
    smooth = device.create_compute_pipeline(
        label="smooth",
        layout="auto",
        compute={"module": module, "entry_point": "smooth_values"},
    )
    paint = device.create_render_pipeline(
        label="paint",
        layout="auto",
        vertex={"module": module, "entry_point": "corner"},
        fragment={
            "module": module,
            "entry_point": "paint",
            "targets": [{"format": "rgba8unorm"}],
        },
    )
    entries = [{"binding": 0, "resource": {"buffer": values}}]
    smooth_group, paint_group = (
        device.create_bind_group(layout=it.get_bind_group_layout(0), entries=entries)
        for it in (smooth, paint)
    )

    encoder = device.create_command_encoder()
    for groups in (16, 8):
        compute = encoder.begin_compute_pass(label=f"smooth {groups} groups")
        compute.set_pipeline(smooth)
        compute.set_bind_group(0, smooth_group)
        compute.dispatch_workgroups(groups)
        compute.end()
    target = {"view": picture.create_view(), "load_op": "clear", "store_op": "store"}
    render = encoder.begin_render_pass(label="paint", color_attachments=[target])
    render.set_pipeline(paint)
    render.set_bind_group(0, paint_group)
    render.draw(3)
    render.end()
    device.queue.submit([encoder.finish()])

    words = device.queue.read_buffer(values)
    pixels = device.queue.read_texture(
        {"texture": picture}, {"bytes_per_row": SIDE * 4}, (SIDE, SIDE, 1)
    )
    assert bytes(words) == bytes(pixels), "the picture shows the values"
    print("output", *words.cast("I")[:8])
    print("output", hashlib.sha256(pixels).hexdigest())


if __name__ == "__main__":
    main()
