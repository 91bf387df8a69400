//! Copies the words that the suspects' shaders depend on, from memory that the application has mapped.

use std::sync::Arc;
use std::time::Duration;

use ash::vk::ObjectType;
use crashtrace_dump::{Dump, ObjectId, Snapshot, Values};
use crashtrace_manifest::{Settings, Values as Wanted};
use rustc_hash::FxHashMap;

use super::contents::InFlight;
use super::device::WatchedDevice;
use super::memory;
use super::snapshot::is_alive;
use super::steps::step;
use crate::track::Lookup;
use crate::track::objects::memory::read_buffer;
use crate::vk::{Key, LOCK_LIMIT, health};

const LIMIT: Duration = Duration::from_secs(3);
/// Each read takes several system calls, and may cross a bus.
const PIECE: u64 = 256;
const MAX_PIECES: usize = 8192;
/// What running the shaders takes: at the least, and for each byte of their code.
const WORKING_BYTES: usize = 32 << 20;
const BYTES_PER_CODE_BYTE: usize = 40;

/// It goes by the code that the driver was given, whatever `embed` leaves of that, and records
/// offsets and no names. The snapshot's memory is about `bytes`.
pub fn add(
    device: &Arc<WatchedDevice>,
    in_flight: &InFlight,
    snapshot: &mut Snapshot,
    bytes: usize,
) {
    if device.instance.settings.values == Wanted::None || in_flight.0.is_empty() {
        return;
    }
    let code: usize = in_flight.0.values().map(Vec::len).sum();
    let needed = code
        .saturating_mul(BYTES_PER_CODE_BYTE)
        .saturating_add(bytes.saturating_mul(3));
    if !memory::fits(needed.saturating_add(WORKING_BYTES)) || memory::is_short() {
        return;
    }
    let dump = Arc::new(Dump {
        snapshot: std::mem::take(snapshot),
        shaders: (*in_flight.0).clone(),
        ..Dump::default()
    });
    let (device, shared) = (Arc::clone(device), Arc::clone(&dump));
    let values = step(LIMIT, move || {
        assert!(!health::is_planted("analysis"), "planted panic");
        read(&device, &shared)
    });
    *snapshot = Arc::unwrap_or_clone(dump).snapshot;
    snapshot.values = values.or(snapshot.values.take());
}

fn read(device: &WatchedDevice, dump: &Dump) -> Values {
    let mut lookup = Lookup::new(&device.objects, LOCK_LIMIT);
    let objects = &dump.snapshot.objects;
    let mut read_piece = |id: ObjectId, start: u64| {
        let described = objects.get(objects.binary_search_by_key(&id, |it| it.id).ok()?)?;
        let buffer = lookup.find(Key::new(ObjectType::BUFFER, described.handle.0), id.0);
        // The memory of a destroyed buffer may have gone to another, whose contents are not asked for.
        let buffer = buffer.filter(|it| it.id == id.0 && is_alive(it))?;
        // A device that is destroyed takes its mappings with it.
        device.while_alive(|_| read_buffer(&buffer, start, PIECE))?
    };
    let mut pieces = FxHashMap::default();
    crashtrace_analysis::needed_values(dump, &mut |buffer, offset| {
        // A mapping may start inside a piece.
        [offset - offset % PIECE, offset]
            .into_iter()
            .find_map(|start| {
                (pieces.len() < MAX_PIECES || pieces.contains_key(&(buffer, start)))
                    .then_some(())?;
                let piece = pieces
                    .entry((buffer, start))
                    .or_insert_with(|| read_piece(buffer, start));
                let word = piece
                    .as_ref()?
                    .get((offset - start) as usize..)?
                    .first_chunk()?;
                Some(u32::from_le_bytes(*word))
            })
    })
}

/// Also those that a guard saw the shader read.
pub fn withhold(settings: &Settings, snapshot: &mut Snapshot) {
    if settings.values == Wanted::None {
        snapshot.values = Some(Values {
            withheld: true,
            ..Values::default()
        });
        let findings = snapshot.guard.iter_mut().flat_map(|it| &mut it.findings);
        findings.for_each(|it| (it.values, it.recording) = (Vec::new(), None));
    }
}
