//! A folder of `.spv` files in which debug twins are looked up.
//!
//! The files are the only truth. Each appears by a rename, so writers need no lock, and the index
//! is a cache that any reader can do without.

mod files;
mod index;
mod twin;

use std::fs;
use std::io::{self, Read};
use std::path::{Path, PathBuf};
use std::sync::OnceLock;
use std::time::{Duration, Instant};

use crate::{DebugLevel, Identity, Module, ShaderHash, SpirvError};
pub use files::{find_spirv_files, read_spirv_file};
use index::Catalog;
pub use twin::{Lookup, MatchedBy, Twin, TwinSearch};

const FORMAT_FILE: &str = "crashtrace-format";
const FORMAT: &str = "1";
const OBJECTS: &str = "objects";

#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DatabaseError {
    #[error("{}: {cause}", path.display())]
    Io { path: PathBuf, cause: io::Error },
    #[error("{}: {cause}", path.display())]
    Damaged { path: PathBuf, cause: SpirvError },
    #[error("{}: the database has format {found:?}, and this release reads format {FORMAT}", path.display())]
    UnknownFormat { path: PathBuf, found: String },
}

fn io_error(path: &Path) -> impl FnOnce(io::Error) -> DatabaseError {
    move |cause| DatabaseError::Io {
        path: path.to_owned(),
        cause,
    }
}

/// One module of a database.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Entry {
    pub path: PathBuf,
    pub identity: Identity,
    pub debug_level: DebugLevel,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Added {
    New,
    AlreadyThere,
}

#[derive(Debug)]
pub struct Database {
    root: PathBuf,
    time_limit: Option<Duration>,
    catalog: OnceLock<Catalog>,
}

impl Database {
    /// Opens a database or a plain folder. Reading never writes to it.
    pub fn open(path: impl AsRef<Path>) -> Result<Self, DatabaseError> {
        let root = path.as_ref();
        fs::read_dir(root).map_err(io_error(root))?;
        let marker = root.join(FORMAT_FILE);
        if marker.is_file() {
            let mut found = String::new();
            let read =
                fs::File::open(&marker).and_then(|file| file.take(32).read_to_string(&mut found));
            read.map_err(io_error(&marker))?;
            // Empty after a power cut, which loses data that a rename has already published.
            if !["", FORMAT].contains(&found.trim()) {
                return Err(DatabaseError::UnknownFormat {
                    path: root.into(),
                    found: found.trim().into(),
                });
            }
        }
        Ok(Self {
            root: root.into(),
            time_limit: None,
            catalog: OnceLock::new(),
        })
    }

    /// Opens a database for adding to it, and makes it if need be.
    pub fn create(path: impl AsRef<Path>) -> Result<Self, DatabaseError> {
        let root = path.as_ref();
        fs::create_dir_all(root).map_err(io_error(root))?;
        let database = Self::open(root)?;
        let marker = root.join(FORMAT_FILE);
        if !marker.is_file() {
            files::publish(root, &marker, format!("{FORMAT}\n").as_bytes())?;
        }
        Ok(database)
    }

    /// Stops reading the folder after this long; a look-up then says that it is incomplete.
    pub fn with_time_limit(mut self, limit: Duration) -> Self {
        self.time_limit = Some(limit);
        self
    }

    /// Stores a module under its hash, and repairs a damaged copy of it.
    pub fn add(&mut self, module: &Module) -> Result<Added, DatabaseError> {
        let path = self.object_path(module.hash());
        if files::read(&path).is_ok_and(|bytes| ShaderHash::of(&bytes) == module.hash()) {
            return Ok(Added::AlreadyThere);
        }
        files::publish(&self.root, &path, &module.to_bytes())?;
        self.catalog.take();
        Ok(Added::New)
    }

    /// Saves the index, which only speeds up look-ups, and removes what interrupted writers left.
    pub fn update_index(&self) -> Result<(), DatabaseError> {
        files::remove_leftovers(&self.root);
        self.catalog().save(&self.root)
    }

    /// Sorted by path.
    pub fn entries(&self) -> &[Entry] {
        &self.catalog().entries
    }

    /// The files and folders that could not be read.
    pub fn problems(&self) -> &[DatabaseError] {
        &self.catalog().problems
    }

    fn catalog(&self) -> &Catalog {
        let deadline = || Instant::now().checked_add(self.time_limit?);
        self.catalog
            .get_or_init(|| Catalog::scan(&self.root, deadline()))
    }

    fn object_path(&self, hash: ShaderHash) -> PathBuf {
        let name = format!("{hash}.spv");
        self.root.join(OBJECTS).join(&name[..2]).join(&name)
    }
}
