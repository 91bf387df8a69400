//! Parsing, stripping and the structural hash.

mod common;

use common::*;
use crashtrace_shaderdb::{DebugLevel, Module, ShaderHash, SpirvError, strip};

fn stripped(module: &Module) -> Module {
    Module::parse(&strip(&module.to_bytes()).unwrap()).unwrap()
}

/// Each with its site.
fn accesses(module: &Module) -> String {
    let analysis = module.analyze(&entry(module));
    format!(
        "{:?} {:?}",
        analysis.pointer_accesses, analysis.descriptor_accesses
    )
}

fn assert_strips_cleanly(tools: &Tools, debug: &Module, secrets: &[&str]) {
    let release = stripped(debug);
    for secret in secrets {
        assert!(
            contains(&debug.to_bytes(), secret),
            "{secret} was never there"
        );
        assert!(!contains(&release.to_bytes(), secret), "{secret} is left");
    }
    assert_eq!(tools.validate(&release.to_bytes()), Ok(()));
    assert_eq!(release.debug_level(), DebugLevel::None);
    assert_eq!(release.structural_hash(), debug.structural_hash());
    assert_eq!(stripped(&release).hash(), release.hash());
}

fn check_glslang_builds(tools: &Tools) {
    for (name, language) in [
        ("pointers.comp", ""),
        ("loops.comp", ""),
        ("tally.hlsl", "-D -S comp -e main -Od"),
    ] {
        let release = tools.glslang(name, language);
        for flag in ["-g", "-gVS"] {
            let debug = tools.glslang(name, &format!("{language} {flag}"));
            assert_eq!(
                debug.structural_hash(),
                release.structural_hash(),
                "{name} {flag}"
            );
            assert_eq!(accesses(&debug), accesses(&release), "{name} {flag}");
            assert_strips_cleanly(tools, &debug, &[name, "// @"]);
        }
        let [plain, debug] = [release, tools.glslang(name, &format!("{language} -g"))]
            .map(|it| tools.optimise(&it, "-O"));
        assert_eq!(
            plain.structural_hash(),
            debug.structural_hash(),
            "{name} -O"
        );
    }
}

#[test]
fn glslang_debug_builds_are_twins_of_release_builds() {
    check_glslang_builds(&Tools::system());
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_TOOLS"]
fn vk14_glslang_debug_builds_are_twins_of_release_builds() {
    check_glslang_builds(&Tools::newer());
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_SLANGC"]
fn slang_debug_builds_are_twins_of_release_builds() {
    let release = slang("particles.slang", "-g0");
    for flag in ["-g1", "-g2"] {
        let debug = slang("particles.slang", flag);
        assert_eq!(debug.structural_hash(), release.structural_hash(), "{flag}");
        assert_eq!(accesses(&debug), accesses(&release), "{flag}");
        assert_strips_cleanly(&Tools::system(), &debug, &["particles.slang"]);
    }
    assert!(release.debug_advice().unwrap().contains("-g2 (Slang)"));
}

#[test]
fn a_naga_debug_build_is_a_twin_of_its_release_build() {
    let (debug, release) = (
        committed("scatter.naga.spv"),
        committed("scatter.naga-release.spv"),
    );
    assert_eq!(debug.structural_hash(), release.structural_hash());
    assert_strips_cleanly(&Tools::system(), &debug, &["scatter.wgsl", "cells"]);
    assert!(release.debug_advice().unwrap().contains("(naga)"));
    assert_eq!(debug.debug_advice(), None);
}

#[test]
fn the_structural_hash_of_format_1_stays() {
    assert_eq!(
        committed("scatter.naga.spv").structural_hash().to_string(),
        "f8f9bf6dfaba94aa40c20d0fdadebf54"
    );
}

#[test]
fn renumbered_ids_do_not_change_it() {
    let module = Tools::system().glslang("pointers.comp", "");
    let renumbered = Tools::system().optimise(&module, "--strip-debug --compact-ids");
    assert_ne!(renumbered.hash(), stripped(&module).hash());
    assert_eq!(renumbered.structural_hash(), module.structural_hash());
}

#[test]
fn every_near_miss_has_another_hash() {
    let text = source("loops.comp");
    let edits = [
        ("", ""),
        ("== 7", "== 8"),
        ("j < i", "j <= i"),
        ("j < i", "i < j"),
        ("binding = 0", "binding = 1"),
        ("binding = 0", "set = 1, binding = 0"),
        ("coherent ", ""),
        ("local_size_x_id = 3", "local_size_x_id = 4"),
        (
            "local_size_x_id = 3",
            "local_size_x_id = 3, local_size_y = 2",
        ),
        ("uvec2 range;", "layout(offset = 32) uvec2 range;"),
        ("push.range.y", "push.range.x"),
        ("gl_GlobalInvocationID", "gl_LocalInvocationID"),
    ];
    let hash = |(from, to)| {
        Tools::system()
            .glslang_files(&[("a.comp", text.replace(from, to).as_bytes())], "")
            .structural_hash()
    };
    let hashes: std::collections::HashSet<_> = edits.into_iter().map(hash).collect();
    assert_eq!(hashes.len(), edits.len());
}

#[test]
fn no_changed_word_of_the_code_keeps_the_hash() {
    let module = stripped(&Tools::system().glslang("pointers.comp", ""));
    let original = words(&module.to_bytes());
    let first_function = starts(&original)
        .into_iter()
        .find(|&start| original[start] & 0xffff == 54)
        .unwrap();
    for index in (first_function..original.len()).step_by(3) {
        let mut changed = original.clone();
        changed[index] ^= 1;
        let hash = Module::parse(&bytes(&changed)).map(|it| it.structural_hash());
        assert_ne!(hash, Ok(module.structural_hash()), "word {index}");
    }
}

#[test]
fn an_unknown_opcode_is_skipped_and_compared_word_for_word() {
    let debug = debug_build(1, "a.comp", "one\ntwo", None);
    let with_unknown = |operand: u32| {
        let mut words = words(&debug.to_bytes());
        let before_store = words.len() - 5;
        words.splice(before_store..before_store, [2 << 16 | 0xfff0, operand]);
        Module::parse(&bytes(&words)).unwrap()
    };
    let module = with_unknown(900);
    assert_eq!(
        stripped(&module).structural_hash(),
        module.structural_hash()
    );
    assert_ne!(
        with_unknown(901).structural_hash(),
        module.structural_hash()
    );
    assert_ne!(debug.structural_hash(), module.structural_hash());
    assert_eq!(
        stores(&module, &view(&module))[0]
            .as_ref()
            .unwrap()
            .text
            .as_deref(),
        Some("two")
    );
    assert!(!module.analyze(&entry(&module)).complete);
    // It may refer to any string, and none of them may keep its text.
    for operand in 1..10 {
        assert!(!contains(
            &stripped(&with_unknown(operand)).to_bytes(),
            "a.comp"
        ));
    }
}

#[test]
fn stripping_keeps_the_build_identifier_but_not_the_storage_path() {
    let debug = debug_build(1, "a.comp", "one\ntwo", Some("c0ffee"));
    assert_strips_cleanly(&Tools::system(), &debug, &["someone", "a.comp", "two"]);
    assert_eq!(stripped(&debug).build_id().as_deref(), Some("c0ffee"));

    let misused = debug_build(1, "a.comp", "one\ntwo", Some("/secret/build"));
    assert_eq!(misused.build_id(), None);
    assert_strips_cleanly(
        &Tools::system(),
        &misused,
        &["secret", "NonSemantic", "non_semantic"],
    );
}

#[test]
fn stripping_removes_printf_options_and_reflection() {
    let printf = b"#version 460\n#extension GL_EXT_debug_printf : require\nvoid main() { debugPrintfEXT(\"secret %u\", gl_WorkGroupID.x); }";
    let module = Tools::system().glslang_files(
        &[("a.comp", printf)],
        "-g --target-env vulkan1.2 -DHIDDEN=1",
    );
    assert_strips_cleanly(
        &Tools::system(),
        &module,
        &["secret", "HIDDEN", "DebugPrintf"],
    );

    let hlsl = b"AppendStructuredBuffer<uint> list; float4 main(float4 a : SECRET) : SV_Target { list.Append(1); return a; }";
    let module = Tools::system().glslang_files(
        &[("a.frag", hlsl)],
        "-D -e main -fhlsl_functionality1 --amb",
    );
    assert_strips_cleanly(&Tools::system(), &module, &["SECRET", "GOOGLE"]);
}

#[test]
fn the_other_byte_order_is_read() {
    let module = committed("scatter.naga.spv");
    let swapped: Vec<u8> = words(&module.to_bytes())
        .iter()
        .flat_map(|word| word.to_be_bytes())
        .collect();
    let parsed = Module::parse(&swapped).unwrap();
    assert_eq!(
        (parsed.hash(), parsed.to_bytes()),
        (ShaderHash::of(&swapped), swapped)
    );
    assert_eq!(parsed.structural_hash(), module.structural_hash());
    assert_eq!(parsed.source_files(), module.source_files());
}

#[test]
fn every_truncation_is_refused() {
    let code = Tools::system().glslang("loops.comp", "-g").to_bytes();
    let cuts = starts(&words(&code))
        .into_iter()
        .flat_map(|start| [start * 4, start * 4 + 1]);
    for length in cuts.chain(0..24) {
        assert!(Module::parse(&code[..length]).is_err(), "{length}");
    }
    assert_eq!(
        Module::parse(b"#version 460").unwrap_err(),
        SpirvError::NotSpirv
    );
}

#[test]
fn entry_points_that_share_a_name_are_told_apart_by_stage() {
    let text = Assembly::default().text().replace(
        "OpExecutionMode",
        "OpEntryPoint Vertex %main \"main\" %buffer\nOpExecutionMode",
    );
    let module = Tools::system().assemble(&text);
    assert_eq!(
        module.entry_point("main", Some("vertex")).unwrap().stage,
        "vertex"
    );
    assert_eq!(module.entry_point("main", None).unwrap().stage, "compute");
    assert_eq!(module.entry_point("other", None), None);
}
