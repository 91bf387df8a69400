//! A damaged file gives its whole entries, and a made-up one is refused at a limit.

use std::io::{Cursor, Write};

use crashtrace_dump::*;
use fastrand::Rng;
use zip::write::SimpleFileOptions;

use crate::reading::{GOLDEN, archive};

fn salvage(bytes: &[u8]) -> Result<Salvaged, ReadError> {
    let file = tempfile::NamedTempFile::new().unwrap();
    std::fs::write(&file, bytes).unwrap();
    Dump::salvage(file.path(), Parts::All)
}

fn refusal(bytes: &[u8]) -> String {
    salvage(bytes).unwrap_err().to_string()
}

fn offsets(bytes: &[u8], part: &[u8]) -> Vec<usize> {
    (0..bytes.len())
        .filter(|at| bytes[*at..].starts_with(part))
        .collect()
}

/// Noise does not compress, so a place in the file is a place in one entry.
fn sample() -> (Dump, Vec<u8>) {
    let mut rng = Rng::with_seed(1);
    let mut noise = || (0..200).map(|_| rng.u8(..)).collect();
    let mut dump = Dump {
        shaders: [("aa".into(), noise()), ("bb".into(), noise())].into(),
        attachments: [("log".into(), noise())].into(),
        ..Dump::default()
    };
    (dump.snapshot.format_version, dump.snapshot.frame) = (FORMAT_VERSION, 77);
    let folder = tempfile::tempdir().unwrap();
    let bytes = std::fs::read(dump.save(folder.path()).unwrap().path).unwrap();
    (dump, bytes)
}

#[test]
fn a_whole_file_reads_as_it_always_did() {
    let golden = concat!(env!("CARGO_MANIFEST_DIR"), "/tests/golden/format-1.ctdump").as_ref();
    let (whole, salvaged) = (Dump::read(golden).unwrap(), salvage(GOLDEN).unwrap());
    assert_eq!((&salvaged.dump, salvaged.losses.len()), (&whole, 0));
    let evidence = Dump::salvage(golden, Parts::Evidence).unwrap().dump;
    assert_eq!(
        (evidence.snapshot, evidence.shaders),
        (whole.snapshot, whole.shaders)
    );
    assert!(evidence.attachments.is_empty() && evidence.report.is_none());
}

#[test]
fn a_file_cut_anywhere_keeps_every_entry_before_the_cut() {
    let (dump, bytes) = sample();
    let mut ends = offsets(&bytes, b"PK\x03\x04").split_off(1);
    ends.push(offsets(&bytes, b"PK\x01\x02")[0]);
    for length in 2..bytes.len() - "crashtrace dump".len() {
        let whole_entries = ends.iter().filter(|end| **end <= length).count();
        match salvage(&bytes[..length]) {
            Ok(Salvaged {
                dump: left, losses, ..
            }) => {
                assert_eq!(left.snapshot, dump.snapshot);
                assert!(
                    1 + left.shaders.len() + left.attachments.len() >= whole_entries,
                    "{length}"
                );
                assert!(losses[0].contains("truncated"), "{length}: {losses:?}");
            }
            Err(error) => assert!(
                whole_entries == 0 && error.to_string().contains("truncated"),
                "{length}: {error}"
            ),
        }
    }
}

#[test]
fn a_bad_shader_costs_only_itself_and_is_named() {
    let (mut dump, mut bytes) = sample();
    let inside = offsets(&bytes, b"shaders/aa.spv")[0] + 100;
    bytes[inside] ^= 1;
    let salvaged = salvage(&bytes).unwrap();
    dump.shaders.remove("aa");
    assert_eq!(salvaged.dump, dump);
    assert!(matches!(&salvaged.losses[..], [only] if only.contains("\"shaders/aa.spv\" is lost")));
}

#[test]
fn a_listing_that_hides_or_empties_an_entry_is_not_believed() {
    let (dump, bytes) = sample();
    let (mut hiding, mut emptying) = (bytes.clone(), bytes.clone());
    let counts = offsets(&bytes, b"PK\x05\x06")[0] + 8;
    hiding[counts..counts + 4].copy_from_slice(&[1, 0, 1, 0]);
    let method = offsets(&bytes, b"PK\x01\x02")[1] + 10;
    emptying[method..method + 18].fill(0);
    for bytes in [hiding, emptying] {
        let salvaged = salvage(&bytes).unwrap();
        assert_eq!((&salvaged.dump, salvaged.losses.len()), (&dump, 1));
    }
}

#[test]
fn an_entry_with_a_damaged_name_is_not_taken_for_a_later_releases() {
    let mut bytes = sample().1;
    for (at, letter) in offsets(&bytes, b"shaders/aa").into_iter().zip(*b"xy") {
        bytes[at] = letter;
    }
    assert!(salvage(&bytes).unwrap().losses[0].contains("name of an entry is damaged"));
    let later = archive(&[("snapshot.json", "{}"), ("future/x", "")]);
    assert_eq!(salvage(&later).unwrap().losses, [""; 0]);
}

#[test]
fn a_header_of_zeros_is_no_empty_entry() {
    let mut bytes = sample().1;
    bytes.truncate(bytes.len() - 60);
    let method = offsets(&bytes, b"PK\x03\x04")[3] + 8;
    bytes[method..method + 18].fill(0);
    let salvaged = salvage(&bytes).unwrap();
    assert!(salvaged.dump.attachments.is_empty() && salvaged.losses[1].contains("attachments/log"));
}

#[test]
fn an_archive_repacked_by_a_tool_that_streams_is_salvaged_too() {
    let mut zip = zip::ZipWriter::new_stream(Vec::new());
    for (name, text) in [
        ("snapshot.json", r#"{"frame": 5}"#),
        ("attachments/a", "text"),
    ] {
        zip.start_file(name, SimpleFileOptions::default()).unwrap();
        zip.write_all(text.as_bytes()).unwrap();
    }
    let bytes = zip.finish().unwrap().into_inner();
    let dump = salvage(&bytes[..offsets(&bytes, b"PK\x01\x02")[0]])
        .unwrap()
        .dump;
    assert_eq!(
        (dump.snapshot.frame, &dump.attachments["a"][..]),
        (5, &b"text"[..])
    );
}

#[test]
fn a_dump_attached_to_a_cut_off_dump_does_not_stand_in_for_it() {
    let stored = SimpleFileOptions::default().compression_method(zip::CompressionMethod::Stored);
    let mut zip = zip::ZipWriter::new(Cursor::new(Vec::new()));
    let entries = [
        ("snapshot.json", &br#"{"frame": 5}"#[..]),
        ("attachments/earlier", &sample().1),
    ];
    for (name, bytes) in entries {
        zip.start_file(name, stored).unwrap();
        zip.write_all(bytes).unwrap();
    }
    let bytes = zip.finish().unwrap().into_inner();
    let left = salvage(&bytes[..bytes.len() - 60]).unwrap().dump;
    assert_eq!(
        (
            left.snapshot.frame,
            left.shaders.len(),
            left.attachments.len()
        ),
        (5, 0, 1)
    );
}

#[test]
fn a_newer_format_says_so_even_when_cut_off() {
    let bytes = archive(&[("snapshot.json", r#"{"format_version": 2, "queues": 1}"#)]);
    for bytes in [&bytes[..], &bytes[..bytes.len() - 30]] {
        assert!(refusal(bytes).contains("has format 2"));
    }
}

#[test]
fn each_limit_is_named() {
    let snapshot = |json: String| archive(&[("snapshot.json", &json)]);
    let mut overstated = snapshot("{}".into());
    let size = offsets(&overstated, b"PK\x01\x02")[0] + 24;
    overstated[size..size + 4].copy_from_slice(&(600_u32 << 20).to_le_bytes());
    let header = [&b"PK\x03\x04"[..], &[0; 26]].concat();
    for (bytes, words) in [
        (snapshot("[".repeat(100_000)), "127 levels of nesting"),
        (snapshot("{}".repeat(8_000_001)), "8000000 objects"),
        (snapshot(",".repeat(32_000_001)), "32000000 values"),
        (
            snapshot(format!(r#"{{"queues": [{}{{}}]}}"#, "{},".repeat(4096))),
            "4096 queues",
        ),
        (overstated, "512 MiB"),
        (header.repeat(100_001), "100000 entries"),
    ] {
        let error = refusal(&bytes);
        assert!(error.contains("limit") && error.contains(words), "{error}");
    }
    let quoted = format!(r#"{{"gaps": ["\"{}"]}}"#, "[".repeat(500));
    assert_eq!(
        salvage(&snapshot(quoted)).unwrap().dump.snapshot.gaps.len(),
        1
    );
}

#[test]
fn a_report_past_a_limit_costs_only_itself() {
    let bytes = archive(&[("snapshot.json", "{}"), ("report.json", &"[".repeat(500))]);
    assert!(salvage(&bytes).unwrap().losses[0].contains("report.json"));
}

/// Most changes go to the fields of a header, where a byte does more than fail a checksum.
fn mutate(original: &[u8], rng: &mut Rng) -> Vec<u8> {
    let headers = offsets(original, b"PK");
    let mut bytes = original.to_vec();
    for _ in 0..rng.usize(1..4) {
        let field = headers[rng.usize(..headers.len())] + 2 * rng.usize(..24);
        let at = if rng.u8(..4) == 0 {
            rng.usize(..original.len())
        } else {
            field
        }
        .min(bytes.len());
        let end = (at + rng.usize(..300)).min(bytes.len());
        let value = [0, 1, 8, 0xffff, 1 << 29, 1 << 31, u32::MAX, rng.u32(..)][rng.usize(..8)]
            .to_le_bytes();
        match rng.u8(..12) {
            0 => bytes.truncate(at),
            1 => drop(bytes.drain(at..end)),
            2 => bytes[at..end].fill(0),
            3 => bytes.extend_from_within(at..end),
            kind => {
                let value = &value[..if kind < 8 { 4 } else { 2 }];
                bytes[at..]
                    .iter_mut()
                    .zip(value)
                    .for_each(|(byte, new)| *byte = *new);
            }
        }
    }
    bytes
}

#[test]
fn fuzzed_archives_never_panic_and_lose_nothing_in_silence() {
    let rounds = std::env::var("CRASHTRACE_TEST_ROUNDS").map_or(1500, |it| it.parse().unwrap());
    let (original, bytes) = sample();
    let mut salvaged = 0;
    for seed in 0..rounds {
        let mutant = mutate(&bytes, &mut Rng::with_seed(seed));
        let result = std::panic::catch_unwind(|| salvage(&mutant));
        match result.unwrap_or_else(|_| panic!("seed {seed}")) {
            Ok(Salvaged { dump, losses, .. }) => {
                assert_eq!(dump.snapshot, original.snapshot, "seed {seed}");
                let contents = |it: &Dump| -> Vec<_> {
                    it.shaders
                        .values()
                        .chain(it.attachments.values())
                        .cloned()
                        .collect()
                };
                let (left, all) = (contents(&dump), contents(&original));
                assert!(left.iter().all(|it| all.contains(it)), "seed {seed}");
                assert!(
                    all.iter().all(|it| left.contains(it)) || !losses.is_empty(),
                    "seed {seed}"
                );
                salvaged += 1;
            }
            Err(error) => assert!(!error.to_string().contains('\n'), "seed {seed}"),
        }
    }
    assert!(salvaged > rounds / 2, "only {salvaged} were salvaged");
}
