//! Pointer origins, loops, bindings and push constants. Lines are known by their `// @tag`.

mod common;

use common::*;
use crashtrace_shaderdb::{AccessKind, Launch, Module, Origin, Root};

fn describe(origin: &Origin) -> String {
    let root = match &origin.root {
        Root::PushConstant { name, offset } => format!("{name}@{offset}"),
        Root::Descriptor { set, binding } => format!("descriptor {set}.{binding}"),
        Root::Pointer => "pointer".into(),
        Root::Unknown => "unknown".into(),
    };
    format!(
        "{root}+{}",
        origin
            .offset
            .map_or("?".into(), |offset| offset.to_string())
    )
}

fn accesses(module: &Module) -> Vec<String> {
    let (analysis, view) = (module.analyze(&entry(module)), view(module));
    assert!(analysis.complete);
    let line = |access: &crashtrace_shaderdb::PointerAccess| {
        let origins: Vec<_> = access.origins.iter().map(describe).collect();
        format!(
            "{}: {:?} {} {}",
            tag(&view, access.site),
            access.kind,
            access.size.unwrap(),
            origins.join(" ")
        )
    };
    let mut lines: Vec<_> = analysis.pointer_accesses.iter().map(line).collect();
    lines.sort();
    lines
}

fn loops(module: &Module) -> Vec<String> {
    let view = view(module);
    let line = |found: &crashtrace_shaderdb::DataLoop| {
        let members = found
            .push_constants
            .iter()
            .map(|member| member.name.as_str());
        let causes: Vec<_> = members
            .chain(found.reads_memory.then_some("memory"))
            .collect();
        format!("{}: {}", tag(&view, found.site), causes.join(" "))
    };
    let mut lines: Vec<_> = module
        .analyze(&entry(module))
        .loops
        .iter()
        .map(line)
        .collect();
    lines.sort();
    lines
}

fn builds(tools: &Tools, name: &str) -> [Module; 3] {
    let plain = tools.glslang(name, "-g");
    [
        tools.optimise(&plain, "-O"),
        plain,
        tools.glslang(name, "-gVS"),
    ]
}

fn check_pointers(tools: &Tools) {
    let expected = [
        "atomic: Atomic 4 target@8+20",
        "carry: Write 4 halves@24+?",
        "chained: Write 12 pointer+16",
        "descriptor: Write 4 descriptor 1.3+0",
        "either: Write 4 source@0+0 target@8+0",
        "first-use: Write 4 source@0+28",
        "integer: Write 4 raw@16+20",
        "link: Read 8 head@32+0",
        "made-up: Write 4 unknown+?",
        "member: Write 4 pair.right@48+0",
        "out: Write 4 source@0+12",
        "pair: Write 4 halves@24+8",
        "parameter: Write 4 target@8+?",
        "read: Read 4 source@0+?",
        "returned: Write 4 target@8+32",
        "scaled: Write 4 raw@16+?",
        "second-use: Write 4 target@8+28",
        "table: Write 4 table[0]@56+0 table[1]@64+0",
        "walking: Write 4 raw@16+?",
    ];
    for module in builds(tools, "pointers.comp") {
        assert_eq!(accesses(&module), expected);
    }
}

fn check_loops(tools: &Tools) {
    let expected = [
        "break: limit",
        "count-down: count",
        "flag: memory",
        "invocation: ",
        "outer: range.y",
        "parameter: count",
        "retry: memory",
        "spin: memory",
        "triangle: range.y",
    ];
    for module in builds(tools, "loops.comp") {
        assert_eq!(loops(&module), expected);
    }
}

fn check_reach(tools: &Tools) {
    let launch = Launch {
        groups: Some([4, 3, 1]),
        push_words: [0, 0, 1000, -1_i32 as u32, 300, 7].map(Some).into(),
    };
    let at = |index: u32| Some(4 + 4 * index);
    let mut expected = vec![
        ("id", at(256)),
        ("integer", at(256)),
        ("least", at(9)),
        ("local", at(128)),
        ("masked", at(15)),
        ("parameter", at(4)),
        ("pushed", at(1256)),
        ("quotient", at(8)),
        ("row", at(6 * 300 + 256)),
    ];
    let unlimited = [
        "data",
        "integer-data",
        "minus",
        "negative",
        "wraps",
        "inout",
        "part",
        "unset",
        "walk",
    ];
    expected.extend(unlimited.map(|tag| (tag, None)));
    for module in builds(tools, "indices.comp") {
        let (analysis, view) = (module.analyze(&entry(&module)), view(&module));
        let reach = |wanted: &str, launch| {
            let mut accesses = analysis.pointer_accesses.iter();
            let access = accesses.find(|it| tag(&view, it.site) == wanted).unwrap();
            access.reach.highest_offset(launch)
        };
        for (tag, highest) in &expected {
            assert_eq!(reach(tag, &launch), *highest, "{tag}");
        }
        let indirect = Launch::default();
        assert_eq!(
            (reach("id", &indirect), reach("local", &indirect)),
            (None, at(128))
        );
    }
}

#[test]
fn an_index_is_limited_only_where_the_dispatch_and_the_constants_limit_it() {
    check_reach(&Tools::system());
}

#[test]
fn each_access_is_traced_to_where_its_address_came_from() {
    check_pointers(&Tools::system());
}

#[test]
fn loops_that_depend_on_data_are_listed_and_counted_ones_are_not() {
    check_loops(&Tools::system());
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_TOOLS"]
fn vk14_pointers_and_loops() {
    check_pointers(&Tools::newer());
    check_loops(&Tools::newer());
    check_reach(&Tools::newer());
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_SLANGC"]
fn slang_pointers_and_loops() {
    let module = slang("particles.slang", "-g2");
    let expected = [
        "constant: Write 4 particles@8+44",
        "integer: Write 4 raw@24+8",
        "read: Read 4 particles@8+?",
        "store: Write 4 ages@16+?",
    ];
    assert_eq!(accesses(&module), expected);
    assert_eq!(loops(&module), ["loop: count"]);
}

#[test]
fn naga_loops_and_bindings() {
    let module = committed("scatter.naga.spv");
    assert_eq!(loops(&module), ["loop: memory"]);
    let analysis = module.analyze(&entry(&module));
    assert_eq!(analysis.workgroup_size, Some([8, 2, 1]));
    assert_eq!(
        (analysis.bindings[0].set, analysis.bindings[0].binding),
        (1, 2)
    );
}

#[test]
fn a_loop_with_no_exit_is_listed() {
    let text = b"#version 460\nlayout(binding = 0) buffer B { uint v; };\nvoid main() {\nwhile (true) { // @forever\nv++;\n}\n}";
    assert_eq!(
        loops(&Tools::system().glslang_files(&[("a.comp", text)], "-g")),
        ["forever: "]
    );
}

#[test]
fn only_used_bindings_count_and_images_are_accessed_where_they_are_sampled() {
    let text = b"#version 460
        layout(local_size_x = 2, local_size_z = 3) in;
        layout(set = 0, binding = 0) uniform texture2D photos[4];
        layout(set = 0, binding = 1) uniform sampler nearest;
        layout(set = 2, binding = 5, r32ui) uniform uimage2D counts;
        layout(set = 3, binding = 0) uniform sampler2D idle;
        vec4 look(texture2D photo) {
            return textureLod(sampler2D(photo, nearest), vec2(0), 0); // @sample
        }
        void main() {
            imageStore(counts, ivec2(0), uvec4(look(photos[2]))); // @store
            imageAtomicAdd(counts, ivec2(0), 1); // @atomic
        }";
    for target in ["vulkan1.0", "vulkan1.3"] {
        let module = Tools::system()
            .glslang_files(&[("a.comp", text)], &format!("-g --target-env {target}"));
        let (analysis, view) = (module.analyze(&entry(&module)), view(&module));
        let bindings: Vec<_> = analysis
            .bindings
            .iter()
            .map(|it| (it.set, it.binding, it.name.as_deref().unwrap()))
            .collect();
        assert_eq!(
            bindings,
            [(0, 0, "photos"), (0, 1, "nearest"), (2, 5, "counts")]
        );
        let found: Vec<_> = analysis
            .descriptor_accesses
            .iter()
            .map(|it| (tag(&view, it.site), it.kind, it.binding))
            .collect();
        let expected = [
            ("store", AccessKind::Write, 5),
            ("atomic", AccessKind::Atomic, 5),
            ("sample", AccessKind::Read, 0),
        ];
        assert_eq!(
            found,
            expected.map(|(tag, kind, binding)| (tag.to_owned(), kind, binding))
        );
        assert_eq!(analysis.workgroup_size, Some([2, 1, 3]));
    }
    let specialised = Tools::system().glslang("loops.comp", "");
    assert_eq!(
        specialised.analyze(&entry(&specialised)).workgroup_size,
        None
    );
}

#[test]
fn push_constants_are_flattened_and_typed() {
    let text = b"#version 460
        #extension GL_EXT_shader_explicit_arithmetic_types : require
        struct Light { vec2 at; int16_t level; float16_t gain; };
        layout(push_constant) uniform P { int delta; float scale; Light lights[1]; layout(row_major) mat2 turn; double big; } p;
        layout(binding = 0) buffer B { int v; };
        void main() { v = p.delta; }";
    let module = Tools::system().glslang_files(&[("a.comp", text)], "--target-env vulkan1.2");
    let floats = [0.1f32, 1.0, 2.0].map(f32::to_bits);
    let matrix = [1f32, 2.0, 3.0, 4.0].map(f32::to_bits);
    let pushed = bytes(
        &[
            &[-3i32 as u32][..],
            &floats,
            &[0xbe00_fffe, 0],
            &matrix,
            &[0],
        ]
        .concat(),
    );
    let pushed: Vec<_> = pushed.into_iter().map(Some).collect();
    let decoded = module.decode_push_constants(&entry(&module), &pushed);
    let shown = decoded.iter().map(|it| {
        format!(
            "{} {}",
            it.name,
            it.value.map_or("?".into(), |value| value.to_string())
        )
    });
    assert_eq!(
        shown.collect::<Vec<_>>().join(", "),
        "delta -3, scale 0.1, lights[0].at.x 1.0, lights[0].at.y 2.0, lights[0].level -2, \
         lights[0].gain -1.5, turn[0][0] 1.0, turn[0][1] 3.0, turn[1][0] 2.0, turn[1][1] 4.0, big ?"
    );
}

#[test]
fn integers_count_as_pointers_only_where_the_code_uses_them_so() {
    let named = Tools::system().glslang("pointers.comp", "");
    let decode = |module: &Module| module.decode_push_constants(&entry(module), &[Some(1); 88]);
    let others: Vec<_> = decode(&named)
        .into_iter()
        .filter(|it| !it.is_pointer)
        .map(|it| it.name)
        .collect();
    assert_eq!(others, ["count", "unused"]);

    let stripped = Module::parse(&crashtrace_shaderdb::strip(&named.to_bytes()).unwrap()).unwrap();
    let halves = &decode(&stripped)[3];
    assert_eq!(
        (halves.name.as_str(), halves.offset, halves.size),
        ("_m3", 24, 8)
    );
    assert_eq!(halves.value.unwrap().to_string(), "0x101010101010101");
}
