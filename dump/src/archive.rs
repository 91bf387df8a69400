//! The entries of the ZIP archive.

use std::collections::BTreeMap;
use std::fs::File;
use std::io::{Read, Seek, SeekFrom};
use std::path::Path;

use serde::Deserialize;
use serde::de::Error;

use crate::{Dump, FORMAT_VERSION, ReadError, Snapshot};

pub(crate) const SNAPSHOT: &str = "snapshot.json";
pub(crate) const REPORT: &str = "report.json";
pub(crate) const SHADERS: &str = "shaders/";
pub(crate) const DEBUG_SHADERS: &str = "debug/";
pub(crate) const ATTACHMENTS: &str = "attachments/";
pub(crate) const VENDOR_BINARY: &str = "vendor/device-fault.bin";
/// The archive's comment, and so the file's last bytes.
pub(crate) const MARK: &str = "crashtrace dump";

/// Whether the file ends as one that `pack` made.
pub(crate) fn has_mark(path: &Path) -> bool {
    let mut tail = [0; MARK.len()];
    let read = File::open(path).and_then(|mut file| {
        file.seek(SeekFrom::End(-(MARK.len() as i64)))?;
        file.read_exact(&mut tail)
    });
    read.is_ok() && tail == MARK.as_bytes()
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

pub(crate) fn parse_snapshot(json: &[u8]) -> Result<Snapshot, ReadError> {
    #[derive(Deserialize)]
    struct Versioned {
        format_version: u64,
    }
    // Checked at once, which is faster than string by string.
    let json = str::from_utf8(json).map_err(|it| ReadError::InvalidSnapshot(Error::custom(it)))?;
    let parsed = serde_json::from_str::<Snapshot>(json);
    let version = match &parsed {
        Ok(snapshot) => snapshot.format_version.into(),
        Err(_) => serde_json::from_str(json).map_or(0, |it: Versioned| it.format_version),
    };
    if version > FORMAT_VERSION.into() {
        return Err(ReadError::NewerFormat(version));
    }
    parsed.map_err(ReadError::InvalidSnapshot)
}
