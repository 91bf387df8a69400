//! Published modules from glslang, Slang and DXC.

mod common;

use std::collections::HashMap;

use common::*;
use crashtrace_shaderdb::{
    Database, DebugLevel, Module, Root, TwinSearch, find_spirv_files, read_spirv_file, strip,
};

fn corpus() -> Vec<(String, Module)> {
    let (files, problems) = find_spirv_files(&variable("CRASHTRACE_TEST_CORPUS"));
    assert!(
        problems.is_empty() && files.len() == 1001,
        "{} files, {problems:?}",
        files.len()
    );
    files
        .iter()
        .map(|path| (path.display().to_string(), read_spirv_file(path).unwrap()))
        .collect()
}

/// The functions as spirv-dis prints them, with each global written out in full and the other ids
/// counted. This shares no code with the structural hash.
fn code_by_spirv_dis(module: &Module) -> String {
    let text = Tools::newer().disassemble(&module.to_bytes());
    let lines: Vec<Vec<&str>> = text
        .lines()
        .map(|line| line.split_whitespace().collect())
        .collect();
    let first_function = lines
        .iter()
        .position(|line| line.contains(&"OpFunction"))
        .unwrap();
    let mut about: HashMap<&str, Vec<&[&str]>> = HashMap::new();
    for line in &lines[..first_function] {
        match line.as_slice() {
            [id, "=", rest @ ..]
            | [
                "OpDecorate" | "OpMemberDecorate" | "OpExecutionMode",
                id,
                rest @ ..,
            ] => {
                about.entry(id).or_default().push(rest);
            }
            _ => {}
        }
    }
    let mut tokens: Vec<&str> = lines[first_function..].concat();
    let (mut numbers, mut out) = (HashMap::new(), String::new());
    while let Some(token) = tokens.pop() {
        let next = numbers.len();
        if !token.starts_with('%') {
            out += token;
            continue;
        }
        let number = *numbers.entry(token).or_insert(next);
        out += &format!(" {number} ");
        if let Some(mut facts) = about.remove(token) {
            facts.sort();
            tokens.extend(facts.concat());
        }
    }
    out
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_CORPUS and CRASHTRACE_TEST_TOOLS"]
fn corpus_is_stripped_and_matched_back() {
    let (corpus, tools, dir) = (corpus(), Tools::newer(), tempfile::tempdir().unwrap());
    let mut database = Database::create(&dir).unwrap();
    for (_, module) in &corpus {
        database.add(module).unwrap();
    }
    let mut valid = 0;
    for (name, original) in &corpus {
        let code = strip(&original.to_bytes()).unwrap();
        match tools.validate(&code) {
            Ok(()) => valid += 1,
            Err(error) => assert!(
                tools.validate(&original.to_bytes()).is_err(),
                "{name}: {error}"
            ),
        }
        let stripped = Module::parse(&code).unwrap();
        assert_eq!(stripped.debug_level(), DebugLevel::None);

        let same_hash = database
            .entries()
            .iter()
            .filter(|it| it.identity.structural_hash == Some(stripped.structural_hash()));
        let matches: Vec<_> = same_hash.collect();
        assert!(
            matches.iter().any(|it| it.identity.hash == original.hash()),
            "{name}"
        );
        // Comparing each with the first compares them all.
        if matches[0].identity.hash != original.hash() {
            let first = read_spirv_file(&matches[0].path).unwrap();
            assert!(
                code_by_spirv_dis(&first) == code_by_spirv_dis(original),
                "{name}"
            );
        }
        let mut search = TwinSearch::new(stripped.identity());
        search.try_database(&database);
        let twin = search.finish().twin.unwrap().module;
        assert!(
            matches.iter().any(|it| it.identity.hash == twin.hash()),
            "{name}"
        );
    }
    assert!(valid > 990, "only {valid} are valid");
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_CORPUS"]
fn corpus_addresses_all_have_a_known_origin() {
    let mut with_addresses = 0;
    for (name, module) in corpus() {
        let analysis = module.analyze(&entry(&module));
        assert!(analysis.complete, "{name}");
        assert_eq!(module.defect(), None, "{name}");
        let mut origins = analysis
            .pointer_accesses
            .iter()
            .flat_map(|access| &access.origins);
        assert!(origins.all(|origin| origin.root != Root::Unknown), "{name}");
        with_addresses += usize::from(!analysis.pointer_accesses.is_empty());
    }
    assert!(with_addresses >= 8, "{with_addresses}");
}
