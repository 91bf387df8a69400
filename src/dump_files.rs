//! Dumps as players send them: renamed, inside a ZIP, unpacked, or unpacked and zipped again.
//!
//! `search` lists the paths below folders that may hold dumps, `dumps_at` looks into one of them,
//! and a `DumpFile` gives the dump or the bytes of the clean file. Only `search` is cheap whatever
//! a file holds, so the others belong inside `Limits`.

mod archive;
mod identity;
mod names;
mod search;
mod unpacked;

use std::ffi::OsString;
use std::fs::File;
use std::io::{BufReader, Cursor, Read, Seek};
use std::path::{Path, PathBuf};

use anyhow::{Result, bail, ensure};
use crashtrace_dump::{Dump, Parts, ReadError, Salvaged};
use serde::{Deserialize, Serialize};

use archive::Route;
pub use identity::{identity, passing_identity};
pub use search::{Found, search};

/// The limits of a dump hold for what is around it too.
const MAX_BYTES: u64 = 1088 << 20;
const MAX_ENTRIES: usize = 100_000;

pub trait Bytes: Read + Seek {}

impl<T: Read + Seek> Bytes for T {}

/// One dump, wherever it lies.
#[derive(Clone, Serialize, Deserialize)]
pub struct DumpFile {
    /// Of a file, or of an unpacked dump's folder. JSON cannot hold every `PathBuf`.
    path: OsString,
    route: Route,
}

/// The dumps in a file or in an unpacked folder. There are none only in a whole ZIP of other things.
pub fn dumps_at(path: &Path) -> Result<Vec<DumpFile>> {
    let mut routes = match path.is_dir() {
        true => vec![Route::default()],
        false => archive::routes(open_file(path)?)?,
    };
    if routes.is_empty()
        && names::says_dump(&path.file_name().unwrap_or_default().to_string_lossy())
    {
        bail!(ReadError::NoSnapshot);
    }
    if let [only] = &mut routes[..] {
        only.name.clear();
    }
    let path = path.as_os_str();
    let dump = |route| DumpFile {
        path: path.into(),
        route,
    };
    Ok(routes.into_iter().map(dump).collect())
}

/// The one dump that `path` means. One of several in a ZIP is named as `crashes.zip/game.ctdump`.
pub fn one_dump(path: &Path) -> Result<DumpFile> {
    let mut dumps = Vec::new();
    if path.is_dir() && !unpacked::is_dump(path) {
        for found in search(&[path.into()])?.paths {
            dumps.extend(
                dumps_at(&found).map_err(|error| error.context(found.display().to_string()))?,
            );
        }
        ensure!(
            !dumps.is_empty(),
            "the folder holds no dump, packed or unpacked"
        );
    } else if let Some(zip) = path.ancestors().skip(1).find(|it| it.is_file()) {
        dumps = dumps_at(zip)?;
        dumps.retain(|it| it.name() == path);
        ensure!(
            !dumps.is_empty(),
            "{} holds no dump of that name",
            zip.display()
        );
        dumps.truncate(1);
    } else {
        dumps = dumps_at(path)?;
    }
    match &dumps[..] {
        [] => bail!(ReadError::NoSnapshot),
        [only] => Ok(only.clone()),
        [first, ..] => bail!(
            "it holds {} dumps: give it to `crashtrace triage`, or name one, such as {}",
            dumps.len(),
            first.name().display()
        ),
    }
}

impl DumpFile {
    /// To show, and for `one_dump`. It is no path to open, as part of it may come from an archive.
    pub fn name(&self) -> PathBuf {
        let mut name = self.path.clone();
        name.push(&self.route.name);
        name.into()
    }

    /// The bytes of a `.ctdump` file: the player's own where there are such, else packed anew.
    pub fn open(&self) -> Result<Box<dyn Bytes>> {
        let path = Path::new(&self.path);
        match path.is_dir() {
            true => Ok(Box::new(Cursor::new(unpacked::pack(path)?))),
            false => archive::follow(open_file(path)?, &self.route),
        }
    }

    /// What is left of the dump.
    pub fn read(&self, parts: Parts) -> Result<Salvaged> {
        let salvaged = Dump::salvage_from(self.open()?, parts)?;
        // Any JSON object reads as an empty snapshot, and other programs use that name too.
        let is_loose = self.route.folder.is_some() || Path::new(&self.path).is_dir();
        ensure!(
            !is_loose || salvaged.dump.snapshot.format_version > 0,
            "not a crashtrace dump: its snapshot.json is another program's"
        );
        Ok(salvaged)
    }
}

fn open_file(path: &Path) -> Result<Box<dyn Bytes>> {
    let metadata = path.metadata()?;
    // Opening a pipe would wait for a writer.
    ensure!(metadata.is_file(), "it is not a plain file");
    check_size(metadata.len())?;
    Ok(Box::new(BufReader::new(File::open(path)?)))
}

fn check_size(bytes: u64) -> Result<(), ReadError> {
    let (limit, what) = (MAX_BYTES >> 20, "MiB for a file and for the dumps in it");
    match bytes > MAX_BYTES {
        true => Err(ReadError::PastLimit { limit, what }),
        false => Ok(()),
    }
}

fn check_entries(count: usize) -> Result<(), ReadError> {
    let (limit, what) = (MAX_ENTRIES as u64, "entries");
    match count > MAX_ENTRIES {
        true => Err(ReadError::PastLimit { limit, what }),
        false => Ok(()),
    }
}
