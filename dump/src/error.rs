//! Why a dump could not be read or written.

use std::io;
use std::path::PathBuf;

use crate::FORMAT_VERSION;

/// Each message is one line that includes its cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReadError {
    #[error("{0}")]
    Io(io::Error),
    #[error("not a crashtrace dump: it is not a ZIP archive")]
    NotAnArchive,
    #[error("the dump is truncated or damaged: {0}")]
    Damaged(String),
    #[error("not a crashtrace dump: the archive has no snapshot.json")]
    NoSnapshot,
    #[error("the dump's snapshot.json is not valid: {0}")]
    InvalidSnapshot(serde_json::Error),
    #[error(
        "the dump has format {0} and this crashtrace reads up to format {FORMAT_VERSION}: \
         use a newer crashtrace"
    )]
    NewerFormat(u64),
    #[error("the dump is too large: {entry:?} unpacks past the limit of {limit_mib} MiB")]
    TooLarge { entry: String, limit_mib: u64 },
    #[error("the dump is too large: it is past the limit of {limit} {what}")]
    PastLimit { limit: u64, what: &'static str },
}

/// Each message is one line that includes its cause.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum WriteError {
    #[error("cannot pack the dump: {0}")]
    Pack(io::Error),
    #[error("the dump's {size} bytes exceed the process's file size limit of {limit} bytes")]
    FileSizeLimit { size: u64, limit: u64 },
    #[error("cannot write {path:?}: {cause}")]
    Write { path: PathBuf, cause: io::Error },
    #[error("cannot write to {folder:?} ({cause}) or to {fallback:?} ({fallback_cause})")]
    Nowhere {
        folder: PathBuf,
        cause: io::Error,
        fallback: PathBuf,
        fallback_cause: io::Error,
    },
}
