//! Bad files get a clear error.

use std::io::{Cursor, Write};

use crashtrace_dump::*;

fn read(bytes: &[u8]) -> Result<Dump, ReadError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Dump::read(file.path())
}

pub fn archive(entries: &[(&str, &str)]) -> Vec<u8> {
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    for (name, text) in entries {
        zip.start_file(*name, zip::write::SimpleFileOptions::default())
            .unwrap();
        zip.write_all(text.as_bytes()).unwrap();
    }
    zip.finish().unwrap().into_inner()
}

pub const GOLDEN: &[u8] = include_bytes!("../golden/format-1.ctdump");

#[test]
fn each_kind_of_bad_file_is_named() {
    let snapshot = |json| archive(&[("snapshot.json", json)]);
    for (bytes, words) in [
        (Vec::new(), "not a ZIP"),
        (b"plain text".to_vec(), "not a ZIP"),
        (GOLDEN[..GOLDEN.len() / 2].to_vec(), "truncated"),
        (archive(&[("other.txt", "")]), "no snapshot.json"),
        (snapshot("{"), "not valid"),
        (snapshot(r#"{"format_version": 2}"#), "has format 2"),
        (
            snapshot(r#"{"trigger": "meteor", "format_version": 3}"#),
            "has format 3",
        ),
    ] {
        let error = read(&bytes).unwrap_err().to_string();
        assert!(error.contains(words) && !error.contains('\n'), "{error}");
    }
}

#[test]
fn unknown_fields_and_entries_and_a_bad_report_are_ignored() {
    let snapshot = r#"{"format_version": 1, "frame": 9, "future": [1], "device": {"future": 2}}"#;
    let dump = read(&archive(&[
        ("snapshot.json", snapshot),
        ("report.json", "{"),
        ("future/x", ""),
    ]))
    .unwrap();
    assert_eq!((dump.snapshot.frame, dump.report), (9, None));
}

#[test]
fn a_damaged_file_never_panics_and_never_yields_another_snapshot() {
    let original = read(GOLDEN).unwrap().snapshot;
    let mut rng = fastrand::Rng::with_seed(1);
    for _ in 0..1000 {
        let mut bytes = GOLDEN.to_vec();
        for _ in 0..rng.usize(1..4) {
            bytes[rng.usize(..GOLDEN.len())] = rng.u8(..);
        }
        if rng.u8(..4) == 0 {
            bytes.truncate(rng.usize(..GOLDEN.len()));
        }
        assert!(
            read(&bytes)
                .ok()
                .is_none_or(|dump| dump.snapshot == original)
        );
    }
}
