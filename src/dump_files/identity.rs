//! What is the same for every copy of one dump, however it was packed and whatever else it has lost.

use std::hash::{Hash, Hasher};
use std::io::{self, Write};

use anyhow::Result;
use crashtrace_dump::Snapshot;
use xxhash_rust::xxh3::Xxh3;

const BUFFER_BYTES: usize = 1 << 13;

/// It is the same on every machine.
pub fn identity(snapshot: &Snapshot) -> Result<u128> {
    let mut digest = Digest::default();
    serde_json::to_writer(&mut digest, snapshot)?;
    Ok(digest.value())
}

/// Much faster for a long frame, but only for comparing within one run of the program.
pub fn passing_identity(mut snapshot: Snapshot) -> Result<u128> {
    let mut digest = Digest::default();
    std::mem::take(&mut snapshot.queues).hash(&mut digest);
    serde_json::to_writer(&mut digest, &snapshot)?;
    Ok(digest.value())
}

/// It gathers the pieces, as most are a few bytes long.
#[derive(Clone, Default)]
struct Digest {
    hash: Xxh3,
    gathered: Vec<u8>,
}

impl Digest {
    #[inline]
    fn add(&mut self, bytes: &[u8]) {
        self.gathered.extend_from_slice(bytes);
        if self.gathered.len() >= BUFFER_BYTES {
            self.hash.update(&self.gathered);
            self.gathered.clear();
        }
    }

    fn value(mut self) -> u128 {
        self.hash.update(&self.gathered);
        self.hash.digest128()
    }
}

impl Hasher for Digest {
    #[inline]
    fn write(&mut self, bytes: &[u8]) {
        self.add(bytes);
    }

    fn finish(&self) -> u64 {
        self.clone().value() as u64
    }
}

impl Write for Digest {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        self.add(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

#[cfg(test)]
mod tests {
    use serde_json::{Value, json};

    use super::*;

    #[test]
    fn copies_are_alike_and_one_argument_or_field_tells_dumps_apart() {
        let text = |frame: u64, count: u64| {
            let mut commands = vec![json!({ "name": "vkCmdDraw" }); 1000];
            commands[900]["arguments"] = json!({ "vertexCount": count });
            let batches = json!([{ "command_buffers": [{ "commands": commands }] }]);
            json!({ "frame": frame, "queues": [{ "submissions": [{ "batches": batches }] }] })
        };
        let both = |text: String| {
            let snapshot: Snapshot = serde_json::from_str(&text).unwrap();
            let whole = xxhash_rust::xxh3::xxh3_128(&serde_json::to_vec(&snapshot).unwrap());
            assert_eq!(identity(&snapshot).unwrap(), whole);
            passing_identity(snapshot).unwrap()
        };
        let of = |value: Value| both(value.to_string());
        assert_eq!(of(text(1, 3)), both(format!("{:#}", text(1, 3))));
        assert_ne!(of(text(1, 3)), of(text(1, 4)));
        assert_ne!(of(text(1, 3)), of(text(2, 3)));
    }
}
