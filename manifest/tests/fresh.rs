//! The committed files are what the table yields.

use std::path::Path;

fn assert_fresh(name: &str, expected: &str) {
    let path = Path::new(env!("CARGO_MANIFEST_DIR")).join("..").join(name);
    let committed = std::fs::read_to_string(path).unwrap();
    assert!(
        committed == expected,
        "{name} is stale: run `cargo xtask generate`"
    );
}

#[test]
fn the_manifest_is_fresh() {
    let manifest = crashtrace_manifest::manifest_json("./libVkLayer_crashtrace.so");
    assert_fresh("VkLayer_crashtrace.json", &manifest);
}

#[test]
fn the_settings_page_is_fresh() {
    assert_fresh("docs/settings.md", &crashtrace_manifest::settings_page());
}
