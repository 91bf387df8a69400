//! The table in which a shader finds the buffer that an address belongs to.
//!
//! Buffers may overlap, so the address space is cut into segments within which the answer is the
//! same, and the shader needs one binary search.
//!
//! | words | content |
//! |---|---|
//! | 4 | half the number of keys; where the entries start, in units of 4 words; the last one's index |
//! | 2 for each key | the segments' starts, padded with the highest address to a power of two |
//! | 12 for each segment | inner range, outer range, state and id |

use std::collections::BTreeSet;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct BufferRange {
    /// Comes back in findings.
    pub id: u32,
    pub start: u64,
    pub size: u64,
    /// It counts only where no live buffer lies. Of several, the last in the list counts.
    pub freed: bool,
}

pub(crate) const ENTRY_QUADS: u32 = 3;

pub(crate) mod state {
    pub const NOTHING: u32 = 0;
    pub const LIVE: u32 = 1;
    pub const FREED: u32 = 2;
    /// The address just after a live buffer, where no other lies.
    pub const PAST_END: u32 = 3;
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
struct Entry {
    /// The smallest live buffer here.
    inner: (u64, u64),
    /// All live buffers that hold this address or end at it.
    outer: (u64, u64),
    state: u32,
    id: u32,
}

/// The table's address must be a multiple of 16.
pub fn address_table(buffers: &[BufferRange]) -> Vec<u32> {
    let segments = segments(buffers);
    let keys = segments.len().next_power_of_two().max(2);
    let halves = |value: u64| [value as u32, (value >> 32) as u32];
    let last = segments.len() as u32 - 1;
    let mut words = vec![keys as u32 / 2, 1 + keys as u32 / 2, last, 0];
    let starts = segments.iter().map(|(start, _)| *start);
    let padded = starts.chain(std::iter::repeat(u64::MAX)).take(keys);
    words.extend(padded.flat_map(halves));
    for (
        _,
        Entry {
            inner,
            outer,
            state,
            id,
        },
    ) in segments
    {
        words.extend(
            [inner.0, inner.1, outer.0, outer.1]
                .map(halves)
                .as_flattened(),
        );
        words.extend([state, id, 0, 0]);
    }
    words
}

/// The buffers that hold the address that the sweep has reached, by their place in the list.
#[derive(Default)]
struct Open {
    by_size: BTreeSet<(u64, usize)>,
    by_start: BTreeSet<(u64, usize)>,
    by_end: BTreeSet<(u64, usize)>,
    freed: BTreeSet<usize>,
}

impl BufferRange {
    fn end(&self) -> u64 {
        self.start.saturating_add(self.size)
    }
}

impl Open {
    fn toggle(&mut self, index: usize, buffer: &BufferRange) {
        fn toggle<T: Ord + Copy>(set: &mut BTreeSet<T>, item: T) {
            if !set.insert(item) {
                set.remove(&item);
            }
        }
        if buffer.freed {
            return toggle(&mut self.freed, index);
        }
        toggle(&mut self.by_size, (buffer.size, index));
        toggle(&mut self.by_start, (buffer.start, index));
        toggle(&mut self.by_end, (buffer.end(), index));
    }

    fn entry(&self, buffers: &[BufferRange]) -> Entry {
        let live = (
            self.by_size.first(),
            self.by_start.first(),
            self.by_end.last(),
        );
        match (live, self.freed.last()) {
            ((Some(&(_, smallest)), Some(&(start, _)), Some(&(end, _))), _) => Entry {
                inner: (buffers[smallest].start, buffers[smallest].end()),
                outer: (start, end),
                state: state::LIVE,
                id: buffers[smallest].id,
            },
            (_, Some(&freed)) => Entry {
                state: state::FREED,
                id: buffers[freed].id,
                ..Entry::default()
            },
            _ => Entry::default(),
        }
    }
}

/// Sorted, and the first starts at 0.
fn segments(buffers: &[BufferRange]) -> Vec<(u64, Entry)> {
    let mut edges = Vec::with_capacity(buffers.len() * 2);
    for (index, buffer) in buffers.iter().enumerate() {
        if buffer.start < buffer.end() {
            edges.extend([(buffer.start, index), (buffer.end(), index)]);
        }
    }
    edges.sort_unstable();
    let mut segments = vec![(0, Entry::default())];
    let mut begin = |start: u64, entry: Entry| {
        segments.pop_if(|last| last.0 == start);
        if segments.last().is_none_or(|last| last.1 != entry) {
            segments.push((start, entry));
        }
    };
    let (mut open, mut before) = (Open::default(), Entry::default());
    for group in edges.chunk_by(|a, b| a.0 == b.0) {
        let address = group[0].0;
        for &(_, index) in group {
            open.toggle(index, &buffers[index]);
        }
        let after = open.entry(buffers);
        begin(address, at_edge(before, after));
        begin(address.saturating_add(1), after);
        before = after;
    }
    segments
}

/// A pointer just past a buffer's end may be meant for that buffer.
fn at_edge(before: Entry, after: Entry) -> Entry {
    match (before.state, after.state) {
        (state::LIVE, state::LIVE) => Entry {
            outer: (before.outer.0.min(after.outer.0), after.outer.1),
            ..after
        },
        (state::LIVE, state::NOTHING) => Entry {
            state: state::PAST_END,
            ..before
        },
        _ => after,
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_address_gets_what_a_scan_of_the_list_gives() {
        let mut random = fastrand::Rng::with_seed(5);
        for _ in 0..300 {
            let buffer = |id| BufferRange {
                id,
                start: random.u64(0..40),
                size: random.u64(0..12),
                freed: random.u8(..3) == 0,
            };
            let buffers: Vec<_> = (0..6).map(buffer).collect();
            let segments = segments(&buffers);
            for address in 0..60 {
                let (_, entry) = segments[segments.partition_point(|it| it.0 <= address) - 1];
                let live = || buffers.iter().filter(|it| !it.freed && it.size > 0);
                let holds = |it: &&BufferRange| (it.start..it.end()).contains(&address);
                let touching = || live().filter(|it| holds(it) || it.end() == address);
                if let Some(smallest) = live().filter(holds).min_by_key(|it| it.size) {
                    assert_eq!((entry.state, entry.id), (state::LIVE, smallest.id));
                    assert_eq!(entry.inner, (smallest.start, smallest.end()));
                    assert_eq!(Some(entry.outer.0), touching().map(|it| it.start).min());
                    assert_eq!(Some(entry.outer.1), touching().map(|it| it.end()).max());
                } else if let Some(freed) = buffers.iter().rfind(holds) {
                    assert_eq!((entry.state, entry.id), (state::FREED, freed.id));
                } else if touching().next().is_some() {
                    assert_eq!(entry.state, state::PAST_END);
                } else {
                    assert_eq!(entry, Entry::default());
                }
            }
        }
    }
}
