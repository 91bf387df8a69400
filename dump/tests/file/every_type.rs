//! A dump with every type of format 1, and the file that it was once saved as.

use std::path::Path;

use crashtrace_dump::*;
use serde_json::json;

const GOLDEN: &str = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden/format-1.ctdump");

#[test]
fn the_golden_file_of_format_1_still_reads() {
    assert_eq!(Dump::read(Path::new(GOLDEN)).unwrap(), dump());
}

pub fn dump() -> Dump {
    let file = |name: &str, bytes: &[u8]| [(name.to_owned(), bytes.to_vec())].into();
    Dump {
        snapshot: snapshot(),
        report: Some(json!({ "schema": 1 })),
        shaders: file("00ff", b"shipped code"),
        debug_shaders: file("00ff", b"debug build"),
        attachments: file("game.log", b"level loaded\n"),
        vendor_binary: Some(vec![1, 2, 3]),
    }
}

/// Spelled out as JSON, so that a field added later takes its default here as in an old file.
fn snapshot() -> Snapshot {
    serde_json::from_str(include_str!("../golden/format-1.json")).unwrap()
}

#[test]
fn every_field_of_format_1_is_still_written_as_it_was() {
    fn assert_within(old: &serde_json::Value, new: &serde_json::Value, path: &str) {
        if let Some(members) = old.as_object() {
            members
                .iter()
                .for_each(|(key, it)| assert_within(it, &new[key], &format!("{path}/{key}")));
        } else if let Some(items) = old.as_array() {
            items
                .iter()
                .enumerate()
                .for_each(|(at, it)| assert_within(it, &new[at], &format!("{path}/{at}")));
        } else {
            assert_eq!(old, new, "{path}");
        }
    }
    let old = serde_json::from_str(include_str!("../golden/format-1.json")).unwrap();
    assert_within(&old, &serde_json::to_value(snapshot()).unwrap(), "");
}
