//! The programs of `examples/`, run as docs/sdk.md says.

#[allow(dead_code, reason = "its `main` reads this process's arguments")]
#[path = "../../examples/rust/main.rs"]
mod rust_example;

use std::path::{Path, PathBuf};
use std::process::Command;
use std::sync::OnceLock;

use clap::Parser;
use serde_json::Value;

use crate::common::{Child, Outcome};
use crate::support::{compile_c, crashtrace, hash, repository, tool};

const SOURCE_LINE: &str = "heights.values[particle] = ground; // Crashes";

/// A folder with `debug.spv`, the stripped `shipped.spv`, `db/`, and `by-hash/HASH.spv`.
pub fn build_shaders() -> tempfile::TempDir {
    let folder = tempfile::tempdir().unwrap();
    let source = repository().join("examples/shaders/particles.comp");
    tool(
        Command::new("glslangValidator")
            .args(["-V", "-g", "-o", "debug.spv"])
            .arg(source)
            .current_dir(&folder),
    );
    tool(
        crashtrace()
            .args(["shaders", "add", "db", "debug.spv"])
            .current_dir(&folder),
    );
    tool(
        crashtrace()
            .args(["shaders", "strip", "debug.spv", "-o", "shipped.spv"])
            .current_dir(&folder),
    );
    let shipped = hash(&std::fs::read(folder.path().join("shipped.spv")).unwrap());
    std::fs::create_dir(folder.path().join("by-hash")).unwrap();
    std::fs::copy(
        folder.path().join("debug.spv"),
        folder.path().join(format!("by-hash/{shipped}.spv")),
    )
    .unwrap();
    folder
}

pub fn c_example() -> &'static Path {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    BUILT.get_or_init(|| {
        compile_c(
            "examples/c/main.c",
            "c-example",
            &["-Wpedantic", "-lvulkan"],
        )
    })
}

fn report(dump: &Path, database: Option<&Path>, format: &str) -> String {
    let mut command = crashtrace();
    command.arg("report").arg(dump).args(["--format", format]);
    if let Some(database) = database {
        command.arg("--shader-db").arg(database);
    }
    tool(&mut command)
}

pub fn json_report(dump: &Path, database: Option<&Path>) -> Value {
    serde_json::from_str(&report(dump, database, "json")).unwrap()
}

fn check_example(run: impl Fn(&Child, &[PathBuf]) -> Outcome) {
    let folder = build_shaders();
    let [shipped, database, by_hash] =
        ["shipped.spv", "db", "by-hash"].map(|name| folder.path().join(name));
    let arguments = [shipped, by_hash];

    let outcome = run(&Child::new(), &arguments[..1]);
    let dump = outcome.assert_signal(libc::SIGSEGV).dump();
    let mut fired: Vec<_> = outcome
        .stdout
        .lines()
        .filter(|line| line.contains("because"))
        .filter_map(|line| line.split(':').next())
        .collect();
    fired.sort_unstable();
    assert_eq!(
        fired,
        [
            "describe",
            "dump_written",
            "lookup_shader",
            "resolve_marker",
            "shader_debug_info"
        ],
        "{outcome}"
    );
    assert!(dump.entries.contains_key("attachments/game.log"));

    let with = json_report(&dump.path, Some(&database));
    assert_eq!(with["shaders"][0]["debug_info"], "database");
    assert_eq!(with["location"]["function"], "settle", "{with:#}");
    let text = report(&dump.path, Some(&database), "text");
    assert!(
        text.contains(SOURCE_LINE) && text.contains("settle the particles"),
        "{text}"
    );

    let without = json_report(&dump.path, None);
    assert_eq!(without["shaders"][0]["debug_info"], "decompiled");
    let line = without["location"]["text"].as_str().unwrap().trim();
    let text = report(&dump.path, None, "text");
    assert!(
        line.contains("] = ") && text.contains(line) && !text.contains(SOURCE_LINE),
        "{text}"
    );

    // The look-up callback puts the source in the dump itself.
    let outcome = run(&Child::new(), &arguments);
    assert!(
        report(&outcome.dump().path, None, "text").contains(SOURCE_LINE),
        "{outcome}"
    );

    let outcome = run(&Child::new().without_crashtrace(), &arguments);
    assert!(
        outcome.stdout.starts_with("The layer is absent") && outcome.dumps.is_empty(),
        "{outcome}"
    );
}

#[test]
fn the_c_example() {
    check_example(|child, arguments| {
        let mut command = Command::new(c_example());
        command.args(arguments);
        child.run_command(command)
    });
}

#[test]
fn the_rust_example() {
    check_example(|child, arguments| {
        let lines: Vec<_> = arguments
            .iter()
            .map(|path| path.to_str().unwrap())
            .collect();
        child.run_with(&lines.join("\n"), |lines| {
            rust_example::run(rust_example::Args::parse_from(
                ["example"].into_iter().chain(lines.lines()),
            ))
        })
    });
}
