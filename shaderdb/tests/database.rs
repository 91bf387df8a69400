//! The database on disk, and the search for a twin.

mod common;

use std::fs;
use std::path::Path;
use std::time::{Duration, SystemTime};

use common::*;
use crashtrace_shaderdb::{
    Added, Database, DatabaseError, Identity, Lookup, MatchedBy, Module, TwinSearch, strip,
};

fn release_of(debug: &Module) -> Module {
    Module::parse(&strip(&debug.to_bytes()).unwrap()).unwrap()
}

fn database_of(modules: &[&Module]) -> tempfile::TempDir {
    let dir = tempfile::tempdir().unwrap();
    let mut database = Database::create(&dir).unwrap();
    for module in modules {
        assert_eq!(database.add(module).unwrap(), Added::New);
    }
    database.update_index().unwrap();
    dir
}

fn look_up(folder: &impl AsRef<Path>, identity: Identity) -> Lookup {
    let mut search = TwinSearch::new(identity);
    search.try_database(&Database::open(folder).unwrap());
    search.finish()
}

fn assert_finds(folder: &impl AsRef<Path>, wanted: &Module, twin: &Module, matched_by: MatchedBy) {
    let lookup = look_up(folder, wanted.identity());
    let found = lookup
        .twin
        .map(|twin| (twin.module.hash(), twin.matched_by));
    assert_eq!(found, Some((twin.hash(), matched_by)), "{:?}", lookup.steps);
    assert_eq!(lookup.conflict, None);
}

#[test]
fn exact_hash_then_build_identifier_then_structural_hash() {
    let [ours, other] =
        ["aa", "bb"].map(|id| debug_build(1, &format!("{id}.comp"), "one\ntwo", Some(id)));
    let both = database_of(&[&ours, &other, &release_of(&ours)]);
    assert_finds(&both, &ours, &ours, MatchedBy::ExactHash);
    assert_finds(&both, &release_of(&ours), &ours, MatchedBy::BuildId);
    assert_finds(
        &database_of(&[&other]),
        &release_of(&ours),
        &other,
        MatchedBy::StructuralHash,
    );
}

#[test]
fn the_richest_twin_wins() {
    let tools = Tools::system();
    let [names, text, other_text] =
        ["", "-g", "-gVS"].map(|flag| tools.glslang("loops.comp", flag));
    let release = release_of(&names);
    assert_finds(
        &database_of(&[&release, &names]),
        &release,
        &names,
        MatchedBy::StructuralHash,
    );
    assert_finds(
        &database_of(&[&release, &names, &text]),
        &release,
        &text,
        MatchedBy::StructuralHash,
    );
    let lookup = look_up(&database_of(&[&text, &other_text]), release.identity());
    assert!(
        lookup.twin.is_some() && lookup.conflict.is_none(),
        "{lookup:?}"
    );
}

#[test]
fn text_is_taken_from_a_weaker_match_only_if_its_lines_agree() {
    let lines_only = debug_build(1, "a.comp", "", None);
    let [same, other] = ["a.comp", "b.comp"].map(|file| debug_build(1, file, "one\ntwo", None));
    assert_finds(
        &database_of(&[&lines_only, &same]),
        &lines_only,
        &same,
        MatchedBy::StructuralHash,
    );
    assert_finds(
        &database_of(&[&lines_only, &other]),
        &lines_only,
        &lines_only,
        MatchedBy::ExactHash,
    );
}

#[test]
fn a_near_miss_is_no_twin_even_with_the_same_build_identifier() {
    let [wanted, stale] = [1, 2].map(|value| debug_build(value, "a.comp", "one\ntwo", Some("aa")));
    let lookup = look_up(&database_of(&[&stale]), release_of(&wanted).identity());
    assert!(lookup.twin.is_none());
    assert!(
        lookup.steps[0].ends_with(
            "no match by exact hash, build identifier or structural hash among 1 modules"
        )
    );
    assert!(
        lookup.steps[1].ends_with("same build identifier, but different code"),
        "{lookup:?}"
    );
}

#[test]
fn twins_that_disagree_are_reported_and_those_from_other_folders_are_not() {
    let first = debug_build(1, "/ci/a.comp", "one\ntwo", None);
    let conflict = |file, text| {
        look_up(
            &database_of(&[&first, &debug_build(1, file, text, None)]),
            release_of(&first).identity(),
        )
        .conflict
    };
    assert_eq!(conflict("/home/a.comp", "one\ntwo"), None);
    assert!(
        conflict("/ci/a.comp", "one\nchanged")
            .unwrap()
            .contains("different text at a.comp:2")
    );
    assert!(
        conflict("/ci/b.comp", "one\ntwo")
            .unwrap()
            .contains("b.comp:2")
    );
}

#[test]
fn supplied_code_is_checked_like_any_other() {
    let [debug, other] = [1, 2].map(|value| debug_build(value, "a.comp", "one\ntwo", None));
    let mut search = TwinSearch::new(release_of(&debug).identity());
    search.try_code("junk", b"junk");
    search.try_code("wrong", &other.to_bytes());
    search.try_code("right", &debug.to_bytes());
    let lookup = search.finish();
    assert_eq!(lookup.twin.unwrap().origin, "right");
    let expected = [
        "junk: not used: not SPIR-V: it does not start with the magic number",
        "wrong: not used: its code differs (no match by exact hash or structural hash)",
        "right: match by structural hash, with lines and source text",
    ];
    assert_eq!(lookup.steps, expected);
}

#[cfg(unix)]
#[test]
fn a_plain_read_only_folder_works_and_is_left_untouched() {
    use std::os::unix::fs::{PermissionsExt, symlink};
    let (dir, debug) = (tempfile::tempdir().unwrap(), committed("scatter.naga.spv"));
    write(&dir.path().join("deep/er/Scatter.SPV"), debug.to_bytes());
    write(&dir.path().join("broken.spv"), &debug.to_bytes()[..100]);
    symlink(dir.path(), dir.path().join("deep/loop")).unwrap();
    assert!(
        std::process::Command::new("mkfifo")
            .arg(dir.path().join("pipe.spv"))
            .status()
            .unwrap()
            .success()
    );
    fs::set_permissions(&dir, PermissionsExt::from_mode(0o555)).unwrap();

    let lookup = look_up(&dir, committed("scatter.naga-release.spv").identity());
    fs::set_permissions(&dir, PermissionsExt::from_mode(0o755)).unwrap();
    assert_eq!(lookup.twin.unwrap().module.hash(), debug.hash());
    assert!(
        lookup.steps[1].contains("2 unreadable") && lookup.steps[1].contains("broken.spv"),
        "{:?}",
        lookup.steps
    );
    assert_eq!(fs::read_dir(&dir).unwrap().count(), 3);
}

#[test]
fn the_index_is_never_trusted() {
    let [debug, other, late] =
        [1, 2, 3].map(|value| debug_build(value, "a.comp", "one\ntwo", None));
    let dir = database_of(&[&debug]);
    let mut database = Database::create(&dir).unwrap();
    let object = database.entries()[0].path.clone();
    database.add(&late).unwrap();
    assert_finds(&dir, &release_of(&late), &late, MatchedBy::StructuralHash);

    write(&object, other.to_bytes());
    assert!(look_up(&dir, debug.identity()).twin.is_none());
    assert_eq!(
        database.add(&debug).unwrap(),
        Added::New,
        "a damaged copy is repaired"
    );
    assert_eq!(database.add(&debug).unwrap(), Added::AlreadyThere);

    let index = dir.path().join("crashtrace-index-1.bin");
    let mut damaged = fs::read(&index).unwrap();
    damaged[90] ^= 0xff;
    write(&index, damaged);
    assert_finds(&dir, &release_of(&debug), &debug, MatchedBy::StructuralHash);
}

#[test]
fn what_an_interrupted_writer_left_is_ignored_and_later_removed() {
    let dir = database_of(&[&committed("scatter.naga.spv")]);
    let [old, fresh] =
        ["old", "fresh"].map(|name| dir.path().join(format!(".crashtrace-part-{name}")));
    write(&fresh, "half");
    fs::File::create(&old)
        .unwrap()
        .set_modified(SystemTime::UNIX_EPOCH)
        .unwrap();
    let database = Database::open(&dir).unwrap();
    assert_eq!(
        (database.entries().len(), database.problems().len()),
        (1, 0)
    );
    database.update_index().unwrap();
    assert!(fresh.exists() && !old.exists());
}

#[test]
fn a_search_that_runs_out_of_time_says_so() {
    let debug = committed("scatter.naga.spv");
    let dir = database_of(&[&debug]);
    let mut search = TwinSearch::new(release_of(&debug).identity());
    search.try_database(
        &Database::open(&dir)
            .unwrap()
            .with_time_limit(Duration::ZERO),
    );
    assert!(search.finish().steps.concat().contains("time ran out"));
}

#[test]
fn format_1_is_still_read_and_a_newer_one_is_refused() {
    let golden = Path::new(env!("CARGO_MANIFEST_DIR")).join("tests/golden/format-1");
    assert_finds(
        &golden,
        &committed("scatter.naga-release.spv"),
        &committed("scatter.naga.spv"),
        MatchedBy::StructuralHash,
    );

    let dir = database_of(&[&committed("scatter.naga.spv")]);
    let object = |root: &Path| {
        Database::open(root).unwrap().entries()[0]
            .path
            .strip_prefix(root)
            .unwrap()
            .to_owned()
    };
    assert_eq!(object(dir.path()), object(&golden));
    write(&dir.path().join("crashtrace-format"), "2\n");
    assert!(matches!(
        Database::create(&dir),
        Err(DatabaseError::UnknownFormat { .. })
    ));
}
