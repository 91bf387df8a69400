//! A `Dump` to and from the bytes of a ZIP archive.

use std::collections::{BTreeMap, HashSet};
use std::fs::File;
use std::io::{self, BufReader, BufWriter, Cursor, Read, Seek, SeekFrom, Write};
use std::path::Path;

use serde::{Deserialize, Serialize};
use zip::write::SimpleFileOptions;
use zip::{CompressionMethod, ZipArchive, ZipWriter};

use crate::{Dump, FORMAT_VERSION, ReadError, Snapshot, safe_file_name};

pub(crate) const SNAPSHOT: &str = "snapshot.json";
pub(crate) const REPORT: &str = "report.json";
pub(crate) const SHADERS: &str = "shaders/";
pub(crate) const DEBUG_SHADERS: &str = "debug/";
const ATTACHMENTS: &str = "attachments/";
pub(crate) const VENDOR_BINARY: &str = "vendor/device-fault.bin";
/// The archive's comment, and so the file's last bytes.
const MARK: &str = "crashtrace dump";
/// What all entries together may unpack to.
pub(crate) const MAX_UNPACKED_BYTES: u64 = 1 << 30;
/// Kept free of attachments and vendor data, so that what is written can be read again.
const MAX_EXTRA_BYTES: usize = 1 << 29;

impl Dump {
    /// Reads a `.ctdump` file. Entries and JSON fields that this release does not know are ignored.
    pub fn read(path: &Path) -> Result<Self, ReadError> {
        let file = File::open(path).map_err(ReadError::Io)?;
        unpack(BufReader::new(file), MAX_UNPACKED_BYTES)
    }
}

pub(crate) fn pack(dump: &Dump) -> io::Result<Vec<u8>> {
    let mut zip = ZipWriter::new(Cursor::new(Vec::new()));
    zip.set_comment(MARK);
    add_json(&mut zip, SNAPSHOT, &dump.snapshot)?;
    if let Some(report) = &dump.report {
        add_json(&mut zip, REPORT, report)?;
    }
    let mut taken = HashSet::new();
    for (folder, shaders) in [
        (SHADERS, &dump.shaders),
        (DEBUG_SHADERS, &dump.debug_shaders),
    ] {
        for (hash, code) in shaders {
            let name = free_name(&mut taken, folder, &format!("{hash}.spv"));
            add_bytes(&mut zip, &name, code)?;
        }
    }
    let mut room = MAX_EXTRA_BYTES;
    let mut add_extra = |name: &str, bytes: &[u8]| {
        let kept = &bytes[..bytes.len().min(room)];
        room -= kept.len();
        if kept.len() == bytes.len() {
            add_bytes(&mut zip, name, kept)
        } else {
            add_bytes(&mut zip, &format!("{name}.truncated"), kept)
        }
    };
    if let Some(binary) = &dump.vendor_binary {
        add_extra(VENDOR_BINARY, binary)?;
    }
    for (name, bytes) in &dump.attachments {
        add_extra(&free_name(&mut taken, ATTACHMENTS, name), bytes)?;
    }
    Ok(zip.finish()?.into_inner())
}

type Writer = ZipWriter<Cursor<Vec<u8>>>;

fn start(zip: &mut Writer, name: &str) -> io::Result<()> {
    let options = SimpleFileOptions::default()
        .compression_method(CompressionMethod::Deflated)
        .compression_level(Some(1))
        .unix_permissions(0o600);
    Ok(zip.start_file(name, options)?)
}

fn add_bytes(zip: &mut Writer, name: &str, bytes: &[u8]) -> io::Result<()> {
    start(zip, name)?;
    zip.write_all(bytes)
}

fn add_json(zip: &mut Writer, name: &str, value: &impl Serialize) -> io::Result<()> {
    start(zip, name)?;
    let mut buffered = BufWriter::with_capacity(1 << 16, zip);
    serde_json::to_writer(&mut buffered, value)?;
    buffered.flush()
}

/// Two names may become one when made safe, or on a file system that ignores case.
fn free_name(taken: &mut HashSet<String>, folder: &str, wanted: &str) -> String {
    let safe = safe_file_name(wanted);
    let mut name = format!("{folder}{safe}");
    let mut number = taken.len();
    while !taken.insert(name.to_lowercase()) {
        number += 1;
        name = format!("{folder}{number}-{safe}");
    }
    name
}

/// Whether the file ends as one that `pack` made.
pub(crate) fn has_mark(path: &Path) -> bool {
    let mut tail = [0; MARK.len()];
    let read = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::End(-(MARK.len() as i64)))?;
        file.read_exact(&mut tail)
    });
    read.is_ok() && tail == MARK.as_bytes()
}

fn unpack(mut source: impl Read + Seek, limit: u64) -> Result<Dump, ReadError> {
    let mut magic = Vec::new();
    let mut head = source.by_ref().take(2);
    head.read_to_end(&mut magic).map_err(ReadError::Io)?;
    if magic != b"PK" {
        return Err(ReadError::NotAnArchive);
    }
    let zip = ZipArchive::new(source).map_err(|error| ReadError::Damaged(error.to_string()))?;
    let names: Vec<String> = zip.file_names().map(str::to_owned).collect();
    if !names.iter().any(|name| name == SNAPSHOT) {
        return Err(ReadError::NoSnapshot);
    }
    let mut entries = Entries {
        zip,
        limit,
        used: 0,
    };
    let mut dump = Dump {
        snapshot: parse_snapshot(&entries.read(SNAPSHOT)?)?,
        ..Dump::default()
    };
    for name in &names {
        if name == REPORT {
            // A report can be made again from the snapshot, so a bad one is no loss.
            dump.report = serde_json::from_slice(&entries.read(name)?).ok();
        } else if name.starts_with(VENDOR_BINARY) {
            dump.vendor_binary = Some(entries.read(name)?);
        } else if let Some((files, key)) = place_of(&mut dump, name) {
            files.insert(key.to_owned(), entries.read(name)?);
        }
    }
    Ok(dump)
}

type Files = BTreeMap<String, Vec<u8>>;

pub(crate) fn place_of<'a>(dump: &'a mut Dump, name: &'a str) -> Option<(&'a mut Files, &'a str)> {
    if let Some(file) = name.strip_prefix(SHADERS) {
        Some((&mut dump.shaders, file.strip_suffix(".spv")?))
    } else if let Some(file) = name.strip_prefix(DEBUG_SHADERS) {
        Some((&mut dump.debug_shaders, file.strip_suffix(".spv")?))
    } else {
        let file = name.strip_prefix(ATTACHMENTS)?;
        (!name.ends_with('/')).then_some((&mut dump.attachments, file))
    }
}

struct Entries<R> {
    zip: ZipArchive<R>,
    limit: u64,
    used: u64,
}

impl<R: Read + Seek> Entries<R> {
    fn read(&mut self, name: &str) -> Result<Vec<u8>, ReadError> {
        let damaged = |cause: io::Error| ReadError::Damaged(format!("{name:?}: {cause}"));
        let entry = self.zip.by_name(name).map_err(|e| damaged(e.into()))?;
        let size = entry.size();
        if size > self.limit - self.used {
            return Err(ReadError::TooLarge {
                entry: name.to_owned(),
                limit_mib: self.limit >> 20,
            });
        }
        self.used += size;
        let mut bytes = Vec::new();
        // One byte more reaches the checksum, and shows an entry that understates its size.
        let mut bounded = entry.take(size + 1);
        bounded.read_to_end(&mut bytes).map_err(damaged)?;
        if bytes.len() as u64 != size {
            return Err(damaged(io::Error::other("its size is not as declared")));
        }
        Ok(bytes)
    }
}

pub(crate) fn parse_snapshot(json: &[u8]) -> Result<Snapshot, ReadError> {
    #[derive(Deserialize)]
    struct Versioned {
        format_version: u64,
    }
    let parsed = serde_json::from_slice::<Snapshot>(json);
    let version = match &parsed {
        Ok(snapshot) => snapshot.format_version.into(),
        Err(_) => serde_json::from_slice(json).map_or(0, |it: Versioned| it.format_version),
    };
    if version > FORMAT_VERSION.into() {
        return Err(ReadError::NewerFormat(version));
    }
    parsed.map_err(ReadError::InvalidSnapshot)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn bomb() -> Vec<u8> {
        let mut dump = Dump::default();
        for name in ["a", "b", "c"] {
            dump.attachments.insert(name.into(), vec![0; 1 << 20]);
        }
        pack(&dump).unwrap()
    }

    #[test]
    fn the_limit_holds_for_all_entries_together() {
        assert!(unpack(Cursor::new(bomb()), 4 << 20).is_ok());
        let error = unpack(Cursor::new(bomb()), 2 << 20).unwrap_err();
        assert!(matches!(error, ReadError::TooLarge { .. }), "{error}");
    }

    #[test]
    fn an_entry_that_understates_its_size_is_not_unpacked() {
        let mut bytes = bomb();
        let header = bytes.windows(4).rposition(|it| it == b"PK\x01\x02");
        let size = header.unwrap() + 24;
        bytes[size..size + 4].copy_from_slice(&10_u32.to_le_bytes());
        let error = unpack(Cursor::new(bytes), 4 << 20).unwrap_err();
        assert!(error.to_string().contains("not as declared"), "{error}");
    }
}
