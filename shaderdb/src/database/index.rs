//! What a folder holds. The index spares reading the files that it knows.

use std::collections::HashMap;
use std::fs;
use std::path::Path;
use std::time::{Instant, UNIX_EPOCH};

use serde::{Deserialize, Serialize};

use super::{DatabaseError, Entry, files, io_error};
use crate::{DebugLevel, Identity, ShaderHash};

const INDEX_FILE: &str = "crashtrace-index-1.bin";
const LEVELS: [DebugLevel; 4] = [
    DebugLevel::None,
    DebugLevel::Names,
    DebugLevel::Lines,
    DebugLevel::Source,
];

/// Size, and modification time in nanoseconds.
type Stamp = (u64, u128);

#[derive(Debug, Default)]
pub(super) struct Catalog {
    pub entries: Vec<Entry>,
    pub problems: Vec<DatabaseError>,
    pub timed_out: bool,
    rows: Vec<(String, Row)>,
}

#[derive(Clone, Debug, Serialize, Deserialize)]
struct Row {
    stamp: Stamp,
    hash: [u8; 16],
    structural_hash: [u8; 16],
    build_id: Option<String>,
    debug_level: usize,
}

impl Catalog {
    pub fn scan(root: &Path, deadline: Option<Instant>) -> Self {
        let mut known = load(root).unwrap_or_default();
        let (paths, problems) = files::walk(root, deadline);
        let mut catalog = Self {
            problems,
            ..Self::default()
        };
        for path in paths.into_iter().take_while(|_| !files::is_past(deadline)) {
            let key = path
                .strip_prefix(root)
                .unwrap_or(&path)
                .to_string_lossy()
                .into_owned();
            match current_row(&path, known.remove(&key)) {
                Ok(row) => {
                    let identity = Identity {
                        hash: ShaderHash(row.hash),
                        structural_hash: Some(ShaderHash(row.structural_hash)),
                        build_id: row.build_id.clone(),
                    };
                    let debug_level = LEVELS
                        .get(row.debug_level)
                        .copied()
                        .unwrap_or(DebugLevel::None);
                    catalog.entries.push(Entry {
                        path,
                        identity,
                        debug_level,
                    });
                    catalog.rows.push((key, row));
                }
                Err(problem) => catalog.problems.push(problem),
            }
        }
        catalog.timed_out = files::is_past(deadline);
        catalog
    }

    /// Of two writers the later wins, and readers read the files that its index lacks.
    pub fn save(&self, root: &Path) -> Result<(), DatabaseError> {
        let path = root.join(INDEX_FILE);
        let encoded = bincode::serde::encode_to_vec(&self.rows, bincode::config::standard());
        let mut bytes = encoded
            .map_err(std::io::Error::other)
            .map_err(io_error(&path))?;
        bytes.extend(ShaderHash::of(&bytes).0);
        files::publish(root, &path, &bytes)
    }
}

fn current_row(path: &Path, known: Option<Row>) -> Result<Row, DatabaseError> {
    let metadata = fs::metadata(path).map_err(io_error(path))?;
    let modified = metadata
        .modified()
        .ok()
        .and_then(|time| time.duration_since(UNIX_EPOCH).ok());
    let stamp = (metadata.len(), modified.map_or(0, |time| time.as_nanos()));
    // A file that is named after its hash is the same after a copy has changed its time.
    let named_by_hash = |row: &Row| {
        path.file_stem()
            .is_some_and(|stem| *stem == *ShaderHash(row.hash).to_string())
    };
    if let Some(row) =
        known.filter(|row| row.stamp == stamp || (row.stamp.0 == stamp.0 && named_by_hash(row)))
    {
        return Ok(row);
    }
    let module = files::read_spirv_file(path)?;
    let level = module.debug_level();
    Ok(Row {
        stamp,
        hash: module.hash().0,
        structural_hash: module.structural_hash().0,
        build_id: module.build_id(),
        debug_level: LEVELS.iter().position(|&it| it == level).unwrap_or(0),
    })
}

fn load(root: &Path) -> Option<HashMap<String, Row>> {
    let bytes = files::read(&root.join(INDEX_FILE)).ok()?;
    let (encoded, checksum) = bytes.split_last_chunk::<16>()?;
    if ShaderHash::of(encoded).0 != *checksum {
        return None;
    }
    let config = bincode::config::standard().with_limit::<{ 256 << 20 }>();
    let (rows, _): (Vec<(String, Row)>, _) =
        bincode::serde::decode_from_slice(encoded, config).ok()?;
    Some(rows.into_iter().collect())
}
