//! Imports run one way: no folder of a crate uses a file or a folder that uses it back. The files
//! of one folder may use each other.

use std::collections::{BTreeMap, BTreeSet};
use std::fs;
use std::path::{Path, PathBuf};

use anyhow::{Result, ensure};
use proc_macro2::{Delimiter, TokenStream, TokenTree};

const CHECKED: [&str; 4] = ["analysis/src", "layer/src", "replay/src", "src"];

/// A path from the crate's root.
type Module = Vec<String>;

pub fn check(repository: &Path) -> Result<()> {
    let mut all = Vec::new();
    for root in CHECKED {
        let found = cycles(&repository.join(root))?;
        all.extend(found.iter().map(|it| format!("{root}/{it}")));
    }
    ensure!(
        all.is_empty(),
        "imports run in a circle:\n{}",
        all.join("\n")
    );
    Ok(())
}

/// One line for each folder that is on a cycle among its siblings.
fn cycles(root: &Path) -> Result<Vec<String>> {
    let mut uses = BTreeMap::<Module, BTreeSet<Module>>::new();
    let files = files_in(root, Module::new())?;
    let modules: BTreeSet<&Module> = files.iter().map(|(module, _)| module).collect();
    for (module, file) in &files {
        let tokens: TokenStream = (fs::read_to_string(file)?.parse())
            .map_err(|error| anyhow::anyhow!("{}: {error}", file.display()))?;
        let mut paths = Vec::new();
        find_paths(tokens, module, &modules, &mut paths);
        for mut target in paths {
            while !modules.contains(&target) && target.pop().is_some() {}
            // The edge is between the two entries of the innermost folder that holds both.
            let shared = module
                .iter()
                .zip(&target)
                .take_while(|(a, b)| a == b)
                .count();
            let entry = |path: &Module| path[..path.len().min(shared + 1)].to_vec();
            let own_file = |path: Module| match path.len() == shared {
                true => [path, vec!["mod".into()]].concat(),
                false => path,
            };
            let (from, to) = (own_file(entry(module)), own_file(entry(&target)));
            uses.entry(from).or_default().insert(to);
        }
    }
    let folders = uses.keys().filter(|it| root.join(it.join("/")).is_dir());
    let cycles = folders.filter_map(|folder| way_back(&uses, folder));
    let names = |way: Vec<&Module>| Vec::from_iter(way.iter().map(|it| it.join("/"))).join(" -> ");
    Ok(cycles.map(names).collect())
}

fn way_back<'a>(
    uses: &'a BTreeMap<Module, BTreeSet<Module>>,
    start: &'a Module,
) -> Option<Vec<&'a Module>> {
    let (mut ways, mut seen) = (
        std::collections::VecDeque::from([vec![start]]),
        BTreeSet::new(),
    );
    while let Some(way) = ways.pop_front() {
        for next in uses.get(way[way.len() - 1]).into_iter().flatten() {
            let longer = [&way[..], &[next]].concat();
            if next == start && way.len() > 1 {
                return Some(longer);
            } else if next != start && seen.insert(next) {
                ways.push_back(longer);
            }
        }
    }
    None
}

fn files_in(folder: &Path, module: Module) -> Result<Vec<(Module, PathBuf)>> {
    let mut files = Vec::new();
    for entry in fs::read_dir(folder)? {
        let path = entry?.path();
        let stem = path.file_stem().unwrap_or_default().to_string_lossy();
        let child = [&module[..], &[stem.to_string()]].concat();
        if path.is_dir() {
            files.extend(files_in(&path, child)?);
        } else if path.extension().is_some_and(|it| it == "rs") {
            let is_own = ["mod", "lib", "main"].contains(&&*stem);
            files.push((if is_own { module.clone() } else { child }, path));
        }
    }
    Ok(files)
}

/// Those that start at `crate`, `super` or a child module, in macros too.
fn find_paths(
    tokens: TokenStream,
    module: &Module,
    modules: &BTreeSet<&Module>,
    paths: &mut Vec<Module>,
) {
    let tokens = Vec::from_iter(tokens);
    for (at, token) in tokens.iter().enumerate() {
        let before = |back: usize| at.checked_sub(back).map(|it| tokens[it].to_string());
        match token {
            TokenTree::Group(group) if before(2).as_deref() == Some("mod") => {
                let inner = [&module[..], &Vec::from_iter(before(1))].concat();
                find_paths(group.stream(), &inner, modules, paths);
            }
            TokenTree::Group(_) if follows_colons(&tokens, at) => {}
            TokenTree::Group(group) => find_paths(group.stream(), module, modules, paths),
            TokenTree::Ident(name)
                if !follows_colons(&tokens, at) && follows_colons(&tokens, at + 3) =>
            {
                let child = [&module[..], &[name.to_string()]].concat();
                if name == "crate" || name == "super" || modules.contains(&child) {
                    follow(&tokens[at..], module.clone(), paths);
                }
            }
            _ => {}
        }
    }
}

fn follows_colons(tokens: &[TokenTree], at: usize) -> bool {
    let pair = at.checked_sub(2).and_then(|start| tokens.get(start..at));
    pair.is_some_and(|pair| pair.iter().all(|it| it.to_string() == ":"))
}

/// Reads one path, or each path of a `use` tree.
fn follow(tokens: &[TokenTree], mut path: Module, paths: &mut Vec<Module>) {
    match tokens.first() {
        Some(TokenTree::Group(group)) if group.delimiter() == Delimiter::Brace => {
            let inner = Vec::from_iter(group.stream());
            let branches = inner.split(|it| it.to_string() == ",");
            return (branches.filter(|it| !it.is_empty()))
                .for_each(|it| follow(it, path.clone(), paths));
        }
        Some(TokenTree::Ident(name)) if name == "crate" => path.clear(),
        Some(TokenTree::Ident(name)) if name == "super" => _ = path.pop(),
        Some(TokenTree::Ident(name)) => path.push(name.to_string()),
        _ => {}
    }
    match follows_colons(tokens, 3) {
        true => follow(&tokens[3..], path, paths),
        false => paths.push(path),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn cycles_of(files: &[(&str, &str)]) -> Vec<String> {
        let root = tempfile::tempdir().unwrap();
        for (name, text) in [("lib.rs", "use a::X;")].iter().chain(files) {
            let path = root.path().join(name);
            fs::create_dir_all(path.parent().unwrap()).unwrap();
            fs::write(path, text).unwrap();
        }
        cycles(root.path()).unwrap()
    }

    #[test]
    fn a_cycle_through_a_folder_is_found_however_it_is_written() {
        let with = |back| cycles_of(&[("a/mod.rs", "use crate::b::X;"), ("b.rs", back)]);
        for back in [
            "use crate::{c, a::{self, X}};",
            "fn f() { m!(super::a::g()) }",
            "mod tests { use super::super::a::*; }",
        ] {
            assert_eq!(with(back), ["a -> b -> a"], "{back}");
        }
        assert_eq!(with("use crate::Own;"), ["a -> b -> mod -> a"]);
        assert_eq!(with("// crate::a\nmod tests { use super::*; }"), [""; 0]);
    }

    #[test]
    fn files_of_one_folder_may_use_each_other() {
        let files = [
            ("a/mod.rs", "use x::X;"),
            ("a/x.rs", "use super::{X, y::Y};"),
            ("a/y.rs", "use super::x::X;"),
        ];
        assert_eq!(cycles_of(&files), [""; 0]);
    }

    #[test]
    fn the_imports_of_this_project_run_one_way() {
        check(&Path::new(env!("CARGO_MANIFEST_DIR")).join(".."))
            .unwrap_or_else(|it| panic!("{it}"));
    }
}
