//! The log of one command buffer, from its begin to its end.

use std::ops::Range;
use std::sync::Arc;

use crashtrace_dump::Dependency;
use parking_lot::Mutex;

use super::builds::BuildPart;
use super::marks::{Mark, Slots, WordUse};
use crate::track::attachments::Attachments;
use crate::track::objects::descriptors::writes::Written;
use crate::vk::generated::commands::COMMANDS;
use crate::vk::stack::{Frame, Stack};
use crate::vk::{Role, Room, View};

/// Bounds the memory of one log, and keeps its positions within 32 bits.
const MAX_BYTES: usize = 1 << 30;
const MAX_COMMANDS: usize = 1 << 23;
/// In a room of this constant size, most checks of a command's length fall away.
const SHORT_COMMAND: usize = 254;
/// An application that never closes its labels must not grow the stack for ever.
pub const MAX_LABEL_DEPTH: usize = 64;

pub type SharedName = Arc<Mutex<Option<String>>>;

/// In the log, a command is its number, its `extra` if this bit of the number says so, and its arguments.
const HAS_EXTRA: u16 = 1 << 15;
/// In place of a command's number: a checkpoint set through the SDK.
pub const CHECKPOINT: u16 = HAS_EXTRA - 1;

pub struct Entry {
    /// An index into `COMMANDS`, or `CHECKPOINT`.
    pub command: u16,
    /// The position of the arguments in `bytes`.
    arguments: usize,
    /// A range of the list that the command's role uses. At a pass's end, not empty if it suspends.
    pub extra: Range<u32>,
}

pub enum OpenLabel {
    Entry(u32),
    Text(Arc<str>),
}

/// The lists keep their capacity from one recording to the next, so a warm one never allocates.
/// What a submit reads comes first, so that it touches few cache lines.
#[derive(Default)]
#[repr(C)]
pub struct Recording {
    pub usage: WordUse,
    pub simultaneous: bool,
    pub slots: Slots,
    pub secondaries: Vec<(u64, Option<Arc<Recording>>)>,
    /// How many labels of earlier command buffers it closes, and those that it leaves open.
    pub closed_labels: usize,
    pub open_labels: Vec<OpenLabel>,
    pub marks: Vec<Mark>,
    /// By the index of an indirect command, the slots that its arguments are copied to. The next slot
    /// says that the copy has happened.
    pub argument_copies: Vec<(u32, Range<u32>)>,
    pub name: Option<SharedName>,
    /// When it ended: its handles mean the objects that were alive then.
    pub epoch: u64,
    /// Tells its checkpoints from those of other recordings.
    pub id: u32,
    /// Where each command starts in `bytes`.
    pub entries: Vec<u32>,
    pub bytes: Vec<u8>,
    /// Of `vkCmdPipelineBarrier2`, whose arrays the arguments may not hold whole.
    pub dependencies: Vec<Dependency>,
    pub descriptors: Vec<Written>,
    pub builds: Vec<BuildPart>,
    /// Attachments of imageless framebuffers, and the SDK's checkpoints.
    pub handles: Vec<u64>,
    pub waited_events: Vec<u64>,
    /// By the index of an action: what called it, or else its whole stack.
    pub callers: Vec<(u32, Frame)>,
    pub stacks: Vec<(u32, Stack)>,
    /// Whether its first work resumes a suspended pass; `None` if it has none.
    pub resumes: Option<bool>,
    /// Whether it ends inside a suspended pass; `None` if it holds nothing that tells.
    pub ends_suspended: Option<bool>,
    pub gap: Option<&'static str>,
    pub attachments: Attachments,
}

impl Recording {
    pub fn clear(&mut self) {
        // One huge frame must not pin its memory for good.
        if self.bytes.capacity() > (1 << 20).max(8 * self.bytes.len()) {
            *self = Self::default();
        }
        self.entries.clear();
        self.bytes.clear();
        self.dependencies.clear();
        self.descriptors.clear();
        self.builds.clear();
        self.handles.clear();
        self.waited_events.clear();
        self.callers.clear();
        self.stacks.clear();
        self.secondaries.clear();
        self.closed_labels = 0;
        self.open_labels.clear();
        self.marks.clear();
        self.argument_copies.clear();
        self.slots.rewind();
        (self.resumes, self.ends_suspended) = (None, None);
        self.gap = None;
        self.usage = WordUse::default();
    }

    #[inline]
    pub fn is_full(&self) -> bool {
        self.bytes.len() > MAX_BYTES || self.entries.len() >= MAX_COMMANDS
    }

    /// As `push` with no `extra`, for a log that need not grow, and unless it `may_be_long` only for a
    /// short command. Says whether it did so.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn push_in_place(
        &mut self,
        command: u16,
        may_be_long: bool,
        arguments: impl FnOnce(Room) -> Option<Room>,
    ) -> bool {
        let (start, count) = (self.bytes.len() as u32, self.entries.len());
        if self.is_full() {
            return false;
        }
        let Some(entry) = self.entries.spare_capacity_mut().first_mut() else {
            return false;
        };
        entry.write(start);
        let spare = self.bytes.capacity() - self.bytes.len();
        let written = Room::of_size(
            &mut self.bytes,
            if may_be_long { spare } else { SHORT_COMMAND },
            #[cfg_attr(not(debug_assertions), inline(always))]
            |room| arguments(room.put(command.to_le_bytes())?),
        );
        if written.is_some() {
            // SAFETY: the entry behind the last has just been written.
            unsafe { self.entries.set_len(count + 1) };
        }
        written.is_some()
    }

    /// `arguments` writes them, and is called again if the log had to grow.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn push(
        &mut self,
        command: u16,
        extra: &Range<u32>,
        arguments: impl Fn(Room) -> Option<Room>,
    ) {
        let start = self.bytes.len() as u32;
        // So that the next recording of this length can be made in place to its end.
        self.bytes.reserve(SHORT_COMMAND);
        loop {
            let written = Room::of(
                &mut self.bytes,
                #[cfg_attr(not(debug_assertions), inline(always))]
                |room| {
                    arguments(match extra.is_empty() {
                        true => room.put(command.to_le_bytes())?,
                        false => (room.put((command | HAS_EXTRA).to_le_bytes())?)
                            .put(extra.start.to_le_bytes())?
                            .put(extra.end.to_le_bytes())?,
                    })
                },
            );
            match written {
                Some(()) => return self.entries.push(start),
                None => self.grow(),
            }
        }
    }

    #[cold]
    fn grow(&mut self) {
        self.bytes
            .reserve(self.bytes.capacity() - self.bytes.len() + 256);
    }

    pub fn entry(&self, index: usize) -> Entry {
        let start = self.entries[index] as usize;
        let bytes = &self.bytes[start..];
        let number = u16::from_le_bytes([bytes[0], bytes[1]]);
        let word = |index: usize| u32::from_le_bytes(bytes[2..].as_chunks().0[index]);
        let (extra, length) = match number & HAS_EXTRA {
            0 => (0..0, 2),
            _ => (word(0)..word(1), 10),
        };
        Entry {
            command: number & !HAS_EXTRA,
            arguments: start + length,
            extra,
        }
    }

    pub fn iter(&self) -> impl ExactSizeIterator<Item = Entry> + DoubleEndedIterator {
        (0..self.entries.len()).map(|index| self.entry(index))
    }

    /// `None` for a checkpoint set through the SDK.
    pub fn view(&self, entry: &Entry) -> Option<View<'_>> {
        let layout = &COMMANDS.get(usize::from(entry.command))?.arguments;
        Some(View {
            bytes: &self.bytes[entry.arguments..],
            layout,
        })
    }

    /// The index of each `vkCmdExecuteCommands`, with how many secondaries it runs.
    pub fn executions_of_secondaries(&self) -> impl Iterator<Item = (usize, usize)> {
        let executes = |entry: &Entry| {
            COMMANDS
                .get(usize::from(entry.command))
                .is_some_and(|info| info.role == Role::Execute)
        };
        self.iter()
            .enumerate()
            .filter(move |(_, entry)| executes(entry))
            .map(|(index, entry)| (index, entry.extra.len()))
    }

    pub fn close_label(&mut self) {
        if self.open_labels.pop().is_none() {
            self.closed_labels += 1;
        }
    }

    pub fn labels_left_open(&self) -> impl Iterator<Item = Arc<str>> {
        self.open_labels.iter().map(|label| match label {
            OpenLabel::Entry(index) => self
                .view(&self.entry(*index as usize))
                .map(View::label)
                .unwrap_or_default()
                .into(),
            OpenLabel::Text(text) => Arc::clone(text),
        })
    }
}

/// Appends to one of a recording's lists, and gives the range that the additions take.
pub fn extend<T>(list: &mut Vec<T>, additions: impl IntoIterator<Item = T>) -> Range<u32> {
    let start = list.len() as u32;
    list.extend(additions);
    start..list.len() as u32
}

pub fn part<'a, T>(list: &'a [T], range: &Range<u32>) -> &'a [T] {
    &list[range.start as usize..range.end as usize]
}
