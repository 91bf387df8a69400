//! `crashtrace bundle`, and turning a bundle on from the game's own code.

use std::fs;
use std::path::PathBuf;
use std::process::Command;
use std::sync::OnceLock;

use anyhow::Result;

use super::{LIBRARY, MANIFEST, User, assert_refused, files_in, forget_the_harness, write};
use crate::common::{Driver, DumpFile};
use crate::support::{compile_c, gpu, layer_was_on, repository, tool};

on_both_drivers! {
    a_c_game_turns_its_bundle_on, vk14_a_c_game_turns_its_bundle_on: c_game;
    a_rust_game_turns_its_bundle_on, vk14_a_rust_game_turns_its_bundle_on: rust_game;
}

pub const GAME_SOURCE: &str = "tests/end_to_end/shipping/game.c";

fn c_game(driver: Driver) {
    static BUILT: OnceLock<PathBuf> = OnceLock::new();
    let built = BUILT.get_or_init(|| compile_c(GAME_SOURCE, "game", &["-Wpedantic", "-lvulkan"]));
    let player = User::new(driver);
    (player.crashtrace(&["bundle", "studio/crashtrace"])).assert_success();
    let folder = player.home.join("Игры и 遊戲");
    fs::rename(player.home.join("studio"), &folder).unwrap();
    // By another process: a file that this one has open for writing may not be run.
    tool(Command::new("cp").arg(built).arg(&folder));

    let play = |variables: &[(&str, &str)]| {
        let mut game = Command::new(folder.join("game"));
        game.envs(variables.iter().copied()).current_dir("/");
        let outcome = player.run(game);
        let dump = outcome
            .assert_success()
            .stdout
            .split_once("dump: ")
            .unwrap();
        (dump.0 == "found: 1\n", PathBuf::from(dump.1.trim()))
    };
    for variables in [
        &[][..],
        &[("VK_LAYER_PATH", "/nowhere")],
        &[("VK_ADD_LAYER_PATH", "/nowhere")],
    ] {
        let (is_found, dump) = play(variables);
        assert!(is_found && dump.starts_with(player.home.join(".local/state/crashtrace")));
        assert_eq!(DumpFile::open(&dump).report["trigger"], "requested");
    }

    // Whatever becomes of the bundle, the game runs.
    let no_dump = PathBuf::new();
    assert_eq!(play(&[("CRASHTRACE_DISABLE", "1")]).1, no_dump);
    let library = folder.join("crashtrace").join(LIBRARY);
    fs::write(&library, "damaged").unwrap();
    assert_eq!(play(&[]).1, no_dump);
    fs::remove_file(library).unwrap();
    assert_eq!(play(&[]).1, no_dump);
    fs::remove_dir_all(folder.join("crashtrace")).unwrap();
    assert_eq!(play(&[]), (false, no_dump));
}

fn rust_game(driver: Driver) {
    fn game(folder: &str) -> Result<()> {
        forget_the_harness();
        for _ in 0..2 {
            // SAFETY: no other thread runs yet.
            unsafe { crashtrace_sdk::enable_bundle(folder) }?;
        }
        assert_eq!(std::env::var("VK_INSTANCE_LAYERS")?, "VK_LAYER_crashtrace");
        gpu().map(drop)
    }
    let player = User::new(driver);
    let folder = player.home.join("crashtrace");
    let play = || player.child.run_with(folder.to_str().unwrap(), game);
    let outcome = play();
    assert!(outcome.stderr.contains(MANIFEST), "{outcome}");
    (player.crashtrace(&["bundle", "crashtrace"])).assert_success();
    assert!(layer_was_on(play().assert_success()));
}

#[test]
fn a_bundle_is_three_files_and_disturbs_no_other() {
    let user = User::new(Driver::System);
    write(&user.home.join("game/LICENSE.txt"), "the game's");
    for _ in 0..2 {
        user.crashtrace(&["bundle", "game"]).assert_success();
    }
    let expected = ["LICENSE.txt", MANIFEST, "crashtrace-LICENSE.txt", LIBRARY];
    assert_eq!(
        files_in(&user.home),
        expected.map(|it| format!("game/{it}"))
    );

    let outcome = user.crashtrace(&["bundle", "game/LICENSE.txt"]);
    assert_refused(&outcome, "game/LICENSE.txt");
    let outcome = user.crashtrace(&["bundle", "other", "--bits", "32"]);
    assert_refused(&outcome, "no 32-bit layer");
}

#[test]
fn the_header_is_also_c_plus_plus() {
    tool(
        Command::new("c++")
            .args(["-Wall", "-Wextra", "-Werror", "-fsyntax-only"])
            .args(["-include", "crashtrace_bundle.h", "-Isdk/include"])
            .args(["-xc++", "/dev/null"])
            .current_dir(repository()),
    );
}
