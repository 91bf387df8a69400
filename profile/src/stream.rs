//! Records on their way to the program, through a folder.
//!
//! Each device appends to numbered files, and the program deletes each when it has read it. Unlike a
//! pipe, a file never holds the application up, and what is in it outlives a killed process.

use std::collections::BTreeMap;
use std::fs::{self, File};
use std::io::{self, Read, Seek, SeekFrom, Write};
use std::path::{Path, PathBuf};

use crate::record::Record;

/// Names the folder. The number is that of the records' layout.
pub const FOLDER_VARIABLE: &str = "CRASHTRACE_PROFILE_STREAM_1";

const FILE_BYTES: usize = 4 << 20;
/// With this many unread, the program has stopped reading.
const MAX_FILES: u64 = 64;
const MAX_RECORD_BYTES: usize = 1 << 30;

fn file_path(folder: &Path, source: &str, number: u64) -> PathBuf {
    folder.join(format!("{source}.{number}"))
}

pub struct Writer {
    folder: PathBuf,
    source: String,
    number: u64,
    file: File,
    written: usize,
    unwritten: Vec<u8>,
}

impl Writer {
    /// `source` is unique in the folder, has no dot, and sorts after those of earlier devices.
    pub fn create(folder: PathBuf, source: String) -> io::Result<Self> {
        Ok(Self {
            file: File::create_new(file_path(&folder, &source, 0))?,
            folder,
            source,
            number: 0,
            written: 0,
            unwritten: Vec::new(),
        })
    }

    pub fn push(&mut self, record: &Record) -> io::Result<()> {
        let start = self.unwritten.len();
        self.unwritten.extend([0; 4]);
        let config = bincode::config::standard();
        let length = bincode::serde::encode_into_std_write(record, &mut self.unwritten, config)
            .map_err(io::Error::other)?;
        self.unwritten[start..start + 4].copy_from_slice(&(length as u32).to_le_bytes());
        if self.unwritten.len() >= FILE_BYTES {
            self.flush()?;
        }
        Ok(())
    }

    pub fn flush(&mut self) -> io::Result<()> {
        self.file.write_all(&self.unwritten)?;
        self.written += self.unwritten.len();
        self.unwritten.clear();
        if self.written >= FILE_BYTES {
            self.number += 1;
            let path = |number| file_path(&self.folder, &self.source, number);
            if (self.number.checked_sub(MAX_FILES)).is_some_and(|old| path(old).exists()) {
                return Err(io::Error::other("it is not being read"));
            }
            (self.file, self.written) = (File::create_new(path(self.number))?, 0);
        }
        Ok(())
    }
}

#[derive(Default)]
struct Position {
    /// Among the sources, in the order in which they appeared.
    index: usize,
    number: u64,
    offset: u64,
}

pub struct Reader {
    folder: PathBuf,
    sources: BTreeMap<String, Position>,
}

impl Reader {
    pub fn new(folder: PathBuf) -> Self {
        Self {
            folder,
            sources: BTreeMap::new(),
        }
    }

    /// Hands over each record that is new and whole, with the index of its source.
    pub fn read(&mut self, mut take: impl FnMut(usize, Record)) -> io::Result<()> {
        let mut newest = BTreeMap::new();
        for entry in fs::read_dir(&self.folder)? {
            let name = entry?.file_name();
            if let Some((source, number)) = name.to_str().and_then(|name| name.split_once('.'))
                && let Ok(number) = number.parse::<u64>()
            {
                let highest = newest.entry(source.to_owned()).or_insert(number);
                *highest = number.max(*highest);
            }
        }
        for (source, newest) in newest {
            let index = self.sources.len();
            let position = self.sources.entry(source.clone()).or_insert(Position {
                index,
                ..Position::default()
            });
            loop {
                let path = file_path(&self.folder, &source, position.number);
                position.offset += read_from(&path, position.offset, |record| {
                    take(position.index, record)
                })?;
                // A later file was there before this one was read, so this one was complete.
                if position.number >= newest {
                    break;
                }
                fs::remove_file(path)?;
                (position.number, position.offset) = (position.number + 1, 0);
            }
        }
        Ok(())
    }
}

/// Gives the length of the whole records.
fn read_from(path: &Path, offset: u64, mut take: impl FnMut(Record)) -> io::Result<u64> {
    let (mut file, mut bytes) = (File::open(path)?, Vec::new());
    file.seek(SeekFrom::Start(offset))?;
    file.read_to_end(&mut bytes)?;
    let mut rest = &bytes[..];
    while let Some((length, after)) = rest.split_first_chunk()
        && let Some((encoded, after)) = after.split_at_checked(u32::from_le_bytes(*length) as usize)
    {
        let config = bincode::config::standard().with_limit::<MAX_RECORD_BYTES>();
        let decoded = bincode::serde::decode_from_slice(encoded, config);
        take(decoded.map_err(io::Error::other)?.0);
        rest = after;
    }
    Ok((bytes.len() - rest.len()) as u64)
}

#[cfg(test)]
mod tests {
    use super::*;

    fn named(queue: u32, bytes: usize) -> Record {
        let name = "x".repeat(bytes);
        Record::Queue { queue, name }
    }

    #[test]
    fn what_has_been_read_leaves_the_disk() {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = Writer::create(folder.path().into(), "a".into()).unwrap();
        let (mut reader, mut seen) = (Reader::new(folder.path().into()), 0);
        for queue in 0..40 {
            writer.push(&named(queue, 1 << 20)).unwrap();
            writer.flush().unwrap();
            if queue % 10 == 9 {
                let count = |_, record| {
                    assert!(record == named(seen, 1 << 20));
                    seen += 1;
                };
                reader.read(count).unwrap();
                assert_eq!(fs::read_dir(&folder).unwrap().count(), 1);
            }
        }
        assert_eq!(seen, 40);
    }

    #[test]
    fn half_a_record_waits_for_its_other_half() {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = Writer::create(folder.path().into(), "a".into()).unwrap();
        writer.push(&named(1, 10)).unwrap();
        let bytes = std::mem::take(&mut writer.unwritten);
        let (mut reader, mut seen) = (Reader::new(folder.path().into()), Vec::new());
        for byte in bytes {
            assert_eq!(seen, []);
            writer.file.write_all(&[byte]).unwrap();
            reader.read(|_, record| seen.push(record)).unwrap();
        }
        assert_eq!(seen, [named(1, 10)]);
    }

    #[test]
    fn a_writer_that_nobody_reads_stops() {
        let folder = tempfile::tempdir().unwrap();
        let mut writer = Writer::create(folder.path().into(), "a".into()).unwrap();
        let refused = (1..=MAX_FILES).find(|_| {
            writer.written = FILE_BYTES;
            writer.flush().is_err()
        });
        assert_eq!(refused, Some(MAX_FILES));
    }
}
