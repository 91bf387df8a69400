//! Reading a stranger's dump: what is whole is kept, what is not is named, and nothing is unbounded.

mod entry;
mod headers;
mod json;

use std::collections::HashSet;
use std::fs::File;
use std::io::{BufReader, Read, Seek};
use std::path::Path;

use zip::ZipArchive;

use crate::archive::{
    DEBUG_SHADERS, MAX_UNPACKED_BYTES, REPORT, SHADERS, SNAPSHOT, VENDOR_BINARY, parse_snapshot,
    place_of,
};
use crate::{Dump, ReadError};
use entry::{Budget, Fault};

const MAX_ENTRIES: usize = 100_000;
/// Entries that do not compress, and their headers.
const MAX_FILE_BYTES: u64 = MAX_UNPACKED_BYTES + (64 << 20);
/// Further losses are only counted.
const MAX_NAMED_LOSSES: usize = 16;
const MAX_NAME_CHARACTERS: usize = 150;

/// Which entries to unpack.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Parts {
    All,
    /// All but `report.json`, for a reader that makes its own.
    AllButReport,
    /// The snapshot and the shaders, from which every judgement follows.
    Evidence,
}

/// What could be read of a file.
#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct Salvaged {
    /// Each entry in it has passed its checksum.
    pub dump: Dump,
    /// What was lost, in one line each; empty for a whole file.
    pub losses: Vec<String>,
}

impl Dump {
    /// Reads a file that may be truncated, damaged or made up. It fails only where the snapshot is
    /// lost, or where the file is past a limit of `docs/dump-format.md`.
    pub fn salvage(path: &Path, parts: Parts) -> Result<Salvaged, ReadError> {
        let metadata = path.metadata().map_err(ReadError::Io)?;
        if !metadata.is_file() {
            // Opening a pipe would wait for a writer.
            return Err(ReadError::Io(std::io::Error::other(
                "it is not a plain file",
            )));
        }
        if metadata.len() > MAX_FILE_BYTES {
            let (limit, what) = (MAX_FILE_BYTES >> 20, "MiB for the file");
            return Err(ReadError::PastLimit { limit, what });
        }
        let mut file = BufReader::new(File::open(path).map_err(ReadError::Io)?);
        let mut reader = Reader::new(parts);
        let listing = match ZipArchive::new(&mut file) {
            Ok(zip) => reader.read_listed(zip).map(|()| true)?,
            Err(_) => false,
        };
        if !listing
            || !reader.lost.is_empty()
            || reader.snapshot.is_none()
            || reader.has_unknown_entry
        {
            // Each entry has a header of its own too, which may be whole where the listing is not.
            let mut bytes = Vec::new();
            file.rewind()
                .and_then(|()| file.take(MAX_FILE_BYTES).read_to_end(&mut bytes))
                .map_err(ReadError::Io)?;
            reader.read_unlisted(&bytes, listing)?;
        }
        reader.finish(listing)
    }
}

struct Reader {
    parts: Parts,
    budget: Budget,
    snapshot: Option<crate::Snapshot>,
    /// All but the snapshot.
    dump: Dump,
    whole: HashSet<String>,
    /// Entries with the reason, in the file's order.
    lost: Vec<(String, String)>,
    /// It may be a known one whose name is damaged.
    has_unknown_entry: bool,
}

impl Reader {
    fn new(parts: Parts) -> Self {
        Self {
            parts,
            budget: Budget::new(MAX_UNPACKED_BYTES),
            snapshot: None,
            dump: Dump::default(),
            whole: HashSet::new(),
            lost: Vec::new(),
            has_unknown_entry: false,
        }
    }

    fn wants(&self, name: &str) -> bool {
        let is_part = match self.parts {
            Parts::All => true,
            Parts::AllButReport => name != REPORT,
            Parts::Evidence => [SNAPSHOT, SHADERS, DEBUG_SHADERS]
                .iter()
                .any(|it| name.starts_with(it)),
        };
        is_part && is_known(name) && !self.whole.contains(name)
    }

    fn read_listed(&mut self, mut zip: ZipArchive<impl Read + Seek>) -> Result<(), ReadError> {
        check_entry_count(zip.len())?;
        for index in 0..zip.len() {
            let name = zip.name_for_index(index).unwrap_or_default().to_owned();
            if !self.wants(&name) {
                self.has_unknown_entry |= !is_known(&name);
                continue;
            }
            let bytes = match zip.by_index(index) {
                Ok(entry) => {
                    let size = entry.size();
                    self.budget.unpack(&name, entry, Some(size))
                }
                Err(cause) => Err(Fault::Damaged(cause.to_string())),
            };
            self.keep(name, bytes)?;
        }
        Ok(())
    }

    fn read_unlisted(&mut self, file: &[u8], has_listing: bool) -> Result<(), ReadError> {
        let (mut at, mut count) = (0, 0);
        while let Some(header) = headers::next(file, at) {
            count += 1;
            check_entry_count(count)?;
            at = header.end_if_whole(file);
            if self.wants(&header.name) {
                let bytes = header.unpack(file, &mut self.budget);
                // Its size may be what is damaged, so the next header can be anywhere.
                at = if bytes.is_ok() { at } else { header.data };
                self.keep(header.name, bytes)?;
            }
        }
        match count == 0 && !has_listing && !file.starts_with(b"PK") {
            true => Err(ReadError::NotAnArchive),
            false => Ok(()),
        }
    }

    fn keep(&mut self, name: String, bytes: Result<Vec<u8>, Fault>) -> Result<(), ReadError> {
        let bytes = match bytes {
            Ok(bytes) => bytes,
            // A report can be made again, so one that is too large costs only itself.
            Err(Fault::Refused(error)) if name == REPORT => {
                self.lost.push((name, error.to_string()));
                return Ok(());
            }
            Err(Fault::Refused(error)) => return Err(error),
            Err(Fault::Damaged(reason)) => {
                self.lost.push((name, reason));
                return Ok(());
            }
        };
        if name == SNAPSHOT {
            self.snapshot = Some(parse_snapshot(&bytes)?);
        } else if name == REPORT {
            self.dump.report = serde_json::from_slice(&bytes).ok();
        } else if name.starts_with(VENDOR_BINARY) {
            self.dump.vendor_binary = Some(bytes);
        } else if let Some((files, key)) = place_of(&mut self.dump, &name) {
            files.insert(key.to_owned(), bytes);
        }
        self.whole.insert(name);
        Ok(())
    }

    fn finish(mut self, has_listing: bool) -> Result<Salvaged, ReadError> {
        // Each once, and none that a second attempt has saved.
        self.lost
            .retain(|(name, _)| self.whole.insert(name.clone()));
        let Some(snapshot) = self.snapshot else {
            return Err(match self.lost.iter().find(|it| it.0 == SNAPSHOT) {
                Some((_, reason)) => ReadError::Damaged(format!("{SNAPSHOT} is lost: {reason}")),
                None if has_listing => ReadError::NoSnapshot,
                None => ReadError::Damaged(format!("no {SNAPSHOT} is left in it")),
            });
        };
        let mut losses = Vec::new();
        if !has_listing {
            let cut =
                "the dump is truncated or damaged at its end, so its last entries may be lost";
            losses.push(cut.to_owned());
        }
        for (name, reason) in self.lost.iter().take(MAX_NAMED_LOSSES) {
            let name: String = name.chars().take(MAX_NAME_CHARACTERS).collect();
            losses.push(format!("the dump's entry {name:?} is lost: {reason}"));
        }
        if let Some(more @ 1..) = self.lost.len().checked_sub(MAX_NAMED_LOSSES) {
            losses.push(format!("{more} more of the dump's entries are lost"));
        }
        let dump = Dump {
            snapshot,
            ..self.dump
        };
        Ok(Salvaged { dump, losses })
    }
}

fn is_known(name: &str) -> bool {
    [SNAPSHOT, REPORT].contains(&name)
        || name.starts_with(VENDOR_BINARY)
        || place_of(&mut Dump::default(), name).is_some()
}

fn check_entry_count(count: usize) -> Result<(), ReadError> {
    match count > MAX_ENTRIES {
        true => Err(ReadError::PastLimit {
            limit: MAX_ENTRIES as u64,
            what: "entries",
        }),
        false => Ok(()),
    }
}
