//! Labels, bound state, the marker tree and the signature.

use crashtrace_analysis::{Report, TreeState, shaders_in_flight};
use crashtrace_dump::*;

use crate::synthetic::*;

#[test]
fn labels_run_from_the_queue_through_buffers_into_secondaries() {
    let mut it = snapshot(Trigger::DeviceLost);
    let submission = it.submit(
        commands()
            .dispatch("a")
            .end_label()
            .end_label()
            .label("post"),
    );
    submission.queue_labels = vec!["frame".into()];
    submission.open_labels = vec!["left open".into()];
    let second = commands()
        .execute(commands().label("bloom").dispatch("b").end_label())
        .end_label()
        .dispatch("c");
    submission.batches[0].command_buffers.push(second.0);
    let paths: Vec<_> = it
        .report()
        .suspects
        .iter()
        .map(|it| it.labels.join("/"))
        .collect();
    assert_eq!(paths, ["frame/left open", "frame/post/bloom", "frame"]);
}

#[test]
fn a_command_has_only_the_shaders_that_it_can_use() {
    let mut it = snapshot(Trigger::DeviceLost);
    let mut pipeline = |stage, hash| {
        it.object(
            hash,
            Detail::Pipeline {
                shaders: vec![shader(stage, hash)],
            },
        )
    };
    let (compute, graphics) = (
        pipeline(ShaderStage::Compute, "c"),
        pipeline(ShaderStage::Vertex, "v"),
    );
    let finished = pipeline(ShaderStage::Compute, "finished");
    let mut object = |stage, hash| {
        (
            stage,
            Some(it.object(
                hash,
                Detail::ShaderObject {
                    shader: shader(stage, hash),
                },
            )),
        )
    };
    let shaders = vec![
        object(ShaderStage::Vertex, "ov"),
        object(ShaderStage::Mesh, "om"),
    ];
    let buffer = commands()
        .bind(BindPoint::Compute, finished)
        .dispatch("done")
        .bottom(Reached)
        .bind(BindPoint::Compute, compute)
        .bind(BindPoint::Graphics, graphics)
        .dispatch("")
        .draw("")
        .copy("")
        .effect("vkCmdBindShadersEXT", Effect::BindShaders { shaders })
        .draw("")
        .action("vkCmdDrawMeshTasksEXT", Work::Draw, "")
        .bind(BindPoint::Graphics, graphics)
        .draw("")
        .execute(commands().dispatch("inherits nothing"))
        .dispatch("undefined");
    it.submit(buffer);
    let used: Vec<_> = it
        .report()
        .suspects
        .iter()
        .map(|it| it.shaders.join("+"))
        .collect();
    assert_eq!(used, ["c", "v", "", "ov", "om", "v", "", ""]);
    assert_eq!(shaders_in_flight(&it), ["c", "v", "ov", "om"]);
}

#[test]
fn bound_state_names_each_resource_by_its_role() {
    let mut it = snapshot(Trigger::DeviceLost);
    let [vertices, indices, lights] =
        ["vertices", "indices", "lights"].map(|name| it.buffer(name, 0, 64));
    let (_, target) = it.image("target");
    let set = it.set_of(3, lights, false);
    let binding = |buffer| BufferBinding {
        buffer: Some(buffer),
        ..BufferBinding::default()
    };
    let descriptors = vec![Descriptor {
        resource: Some(vertices),
        ..Descriptor::default()
    }];
    let buffer = commands()
        .begin_pass(&[target])
        .bind_set(set)
        .effect(
            "",
            Effect::PushDescriptors {
                bind_points: vec![BindPoint::Graphics],
                set: 1,
                descriptors,
            },
        )
        .effect(
            "",
            Effect::BindVertexBuffers {
                first_binding: 2,
                buffers: vec![binding(vertices)],
            },
        )
        .effect(
            "",
            Effect::BindIndexBuffer {
                buffer: binding(indices),
                index_bytes: 2,
            },
        )
        .action("vkCmdDrawIndexed", Work::Draw, "");
    it.submit(buffer);
    let state = it.report().suspects.remove(0).state.unwrap();
    let roles: Vec<_> = state
        .resources
        .iter()
        .map(|it| format!("{}: {}", it.role, it.name))
        .collect();
    let expected = [
        "vertex buffer 2: vertices",
        "index buffer: indices",
        "attachment 0: target",
        "set 0: set",
        "set 0 binding 3: lights",
        "set 1 binding 0: vertices",
    ];
    assert_eq!(roles, expected);
}

#[test]
fn the_tree_unfolds_only_what_holds_a_suspect() {
    let mut it = snapshot(Trigger::Watchdog);
    let shadows = commands()
        .label("shadows")
        .draw("")
        .draw("")
        .end_label()
        .bottom(Reached);
    it.submit(
        shadows
            .label("particles")
            .dispatch("")
            .bottom(NotReached)
            .end_label()
            .label("ui")
            .draw(""),
    );
    let report = it.report();
    let rows: Vec<_> = report
        .marker_tree
        .iter()
        .map(|it| (it.depth, it.text.as_str(), it.state, it.commands))
        .collect();
    let expected = [
        (0, "queue 0.0", TreeState::Suspect, 4),
        (1, "submission 1, frame 0", TreeState::Suspect, 4),
        (2, "shadows", TreeState::Finished, 2),
        (2, "particles", TreeState::Suspect, 1),
        (3, "vkCmdDispatch", TreeState::Suspect, 1),
        (2, "ui", TreeState::Pending, 1),
    ];
    assert_eq!(rows, expected);
}

#[test]
fn the_signature_ignores_what_differs_between_runs() {
    let signature = |label: &str, address: u64| {
        let mut it = snapshot(Trigger::DeviceLost);
        let buffer = it.buffer(&format!("bones {address:#x}"), address, 64);
        it.submit(commands().label(label).dispatch(""))
            .submitted_ms_ago = address;
        it.destroy(buffer);
        it.fault(FaultAddressKind::Read, address);
        it.report().signature
    };
    assert_eq!(
        signature("frame 12", 0xab_0000),
        signature("frame 3456", 0x1f_0000)
    );
    assert_ne!(
        signature("frame 12", 0xab_0000),
        signature("shadows", 0xab_0000)
    );
}

#[test]
fn the_json_has_the_public_names_and_reads_back() {
    let (mut it, bones) = crate::shaders::skinning(Trigger::DeviceLost, &crate::shaders::SKIN);
    it.destroy(bones);
    it.fault(FaultAddressKind::Write, crate::shaders::TARGET + 16);
    let json = serde_json::to_value(it.report()).unwrap();
    for (pointer, expected) in [
        ("/schema", "1"),
        ("/trigger", r#""device_lost""#),
        ("/verdict/kind", r#""use_after_free""#),
        ("/suspects/0/arguments/groupCountX", "512"),
        ("/suspects/0/indirect_arguments", "null"),
        ("/suspects/0/labels", r#"["skinning"]"#),
        ("/suspects/0/pipeline", r#""skin""#),
        ("/shaders/0/stage", r#""compute""#),
        ("/shaders/0/debug_info", r#""embedded""#),
        ("/location/function", r#""main""#),
        ("/location/invocation", "null"),
        ("/location/call_stack/0/line", "14"),
        ("/fault/address", r#""0x2000000010""#),
        ("/fault/access", r#""write""#),
        ("/fault/resource/state", r#""freed""#),
        ("/fault/resource/offset", "16"),
        ("/waits", "[]"),
    ] {
        assert_eq!(
            json.pointer(pointer).map(ToString::to_string).as_deref(),
            Some(expected),
            "{pointer}"
        );
    }
    assert_eq!(serde_json::from_value::<Report>(json).unwrap(), it.report());
}
