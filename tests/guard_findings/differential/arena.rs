//! Where one shader's buffers and the guard's tables lie in the device's buffer.

use std::ops::Range;

use anyhow::Result;
use crashtrace_guard::{
    AddressTable, BufferRange, Slot, SlotLayout, TableMemory, context, logs, root,
};
use crashtrace_replay::Memory;
use crashtrace_shaderdb::Module;
use fastrand::Rng;

use super::device::{Device, Span};
use super::extent;
use super::memory::{ADDRESSED, INVOCATIONS, STORAGE, UNIFORM};

const NODE_WORDS: usize = 1024;

/// It starts the buffer.
pub const ROOT: Span = Span {
    offset: 0,
    size: root::WORDS as u64 * 4,
};

/// It follows the root.
pub const LOGS: Span = Span {
    offset: ROOT.size.next_multiple_of(256),
    size: logs::WORDS as u64 * 4,
};

pub struct Arena {
    descriptors: [Span; 6],
    push: Vec<u8>,
    /// All of the shader's buffers with the gaps between them, and what they start as.
    data: Span,
    initial: Vec<u32>,
}

/// Hands out the parts of the buffer in order.
struct Cursor(u64);

impl Cursor {
    fn take(&mut self, size: u64) -> Span {
        let offset = self.0.next_multiple_of(256);
        self.0 = offset + size;
        Span { offset, size }
    }

    fn put(&mut self, device: &mut Device, words: &[u32]) -> Span {
        let span = self.take(words.len() as u64 * 4);
        device.at(span).copy_from_slice(words);
        span
    }
}

impl Arena {
    /// Fills the buffers with random bits, and tells the guard of them.
    pub fn new(device: &mut Device, module: &Module, random: &mut Rng) -> Self {
        let mut cursor = Cursor(LOGS.offset + LOGS.size);
        let mut block = |name| cursor.take(extent::of_block(module, name).into());
        let addressed = ADDRESSED.map(&mut block);
        let [a, b, c, d] = [STORAGE, STORAGE, UNIFORM, UNIFORM].map(&mut block);
        let results = cursor.take(u64::from(INVOCATIONS) * 4);
        let data = Span {
            offset: addressed[0].offset,
            size: cursor.0 - addressed[0].offset,
        };
        device.at(data).fill_with(|| random.u32(..));
        (device.at(c)[0], device.at(d)[0]) = (1, 1);

        let mut push = Vec::new();
        for span in addressed {
            let address = device.address + span.offset;
            device.at(span)[..2].copy_from_slice(&[address as u32, (address >> 32) as u32]);
            push.extend(address.to_ne_bytes());
        }
        push.extend(5u32.to_ne_bytes());
        push.resize_with(128, || random.u8(..));

        device.at(ROOT).fill(0);
        device.at(LOGS).fill(0);
        publish_addresses(device, &mut cursor, addressed);
        let context = publish_slots(device, &mut cursor, [a, b, c, d, results]);
        Self {
            descriptors: [a, b, c, d, results, context],
            push,
            data,
            initial: device.at(data).to_vec(),
        }
    }

    /// Where a replay's store went, in bytes from the start of the device's buffer.
    pub fn offset_of(&self, device: &Device, memory: &Memory) -> Option<u64> {
        let Some(slot) = memory.descriptor else {
            return Some(memory.address?.0 - device.address);
        };
        let span = self.descriptors[(2 * slot.binding + slot.element) as usize];
        Some(span.offset + memory.offset?)
    }

    /// Gives what the code makes of the buffers.
    pub fn run(&self, device: &mut Device, code: &[u32]) -> Result<Vec<u32>> {
        device.at(self.data).copy_from_slice(&self.initial);
        device.run(code, self.descriptors, &self.push)?;
        Ok(device.at(self.data).to_vec())
    }
}

struct Nodes<'a> {
    words: &'a mut [u32],
    room: Option<Range<usize>>,
}

impl TableMemory for Nodes<'_> {
    fn grow(&mut self) -> Option<Range<usize>> {
        self.room.take()
    }

    fn write(&mut self, first: usize, words: &[u32]) {
        self.words[first..][..words.len()].copy_from_slice(words);
    }
}

fn publish_addresses(device: &mut Device, cursor: &mut Cursor, spans: [Span; 2]) {
    let first = cursor.take(NODE_WORDS as u64 * 4).offset as usize / 4;
    let mut table = AddressTable::new(Nodes {
        words: device.words,
        room: Some(first..first + NODE_WORDS),
    });
    for (span, id) in spans.into_iter().zip(1..) {
        let (start, size) = (device.address + span.offset, span.size);
        table.insert(BufferRange { id, start, size }).unwrap();
    }
}

/// Gives the context.
fn publish_slots(device: &mut Device, cursor: &mut Cursor, spans: [Span; 5]) -> Span {
    let layout = SlotLayout::new([(0, 2), (1, 2), (2, 1)]);
    let mut table = layout.new_table();
    for ((binding, element), span) in [(0, 0), (0, 1), (1, 0), (1, 1), (2, 0)]
        .into_iter()
        .zip(spans)
    {
        table[layout.offset(binding, element).unwrap()] = Slot::Buffer(span.size).word();
    }
    let table = device.address + cursor.put(device, &table).offset;
    cursor.put(device, &context(1, &[table]))
}
