//! Notes of loops that are past their limit and still running.
//!
//! Each loop has one place for a note, found by hashing. A note's first word is both its lock and
//! its checksum: an invocation takes the place by swapping the checksum in for 0, then writes the
//! rest, and puts 0 back when it leaves the loop.

use super::root::{NOTES, RECORD_WORDS, Record, STANDING_NOTES, field, problem};

pub(crate) const PLACES: usize = 128;
pub(crate) const NOTE_WORDS: usize = 32;

/// The checksum starts as this. Each word is added to it, and the sum multiplied by this. Then its
/// halves are swapped and its lowest bit is set, so that it is never 0.
pub(crate) const MULTIPLIER: u32 = 0x9e37_79b9;

/// Where a note holds what.
pub(crate) mod note {
    pub const TAG: usize = 1;
    pub const CHECK: usize = 2;
    pub const LIMIT: usize = 3;
    /// How many loops the loop may run inside.
    pub const DEPTH: usize = 4;
    pub const COMMAND: usize = 5;
    pub const CALL_PATH: usize = 6;
    pub const INVOCATION: usize = 7;
    /// How many words of values follow. Those after them are left from other notes.
    pub const VALUE_WORDS: usize = 10;
    pub const VALUES: usize = 11;
}

/// The index in the root of a loop's note. Loops that are near each other in a module never share.
pub(crate) fn place(tag: u32, check: u32) -> u32 {
    let first = tag.wrapping_mul(MULTIPLIER) >> (u32::BITS - PLACES.ilog2());
    NOTES as u32 + first.wrapping_add(check) % PLACES as u32 * NOTE_WORDS as u32
}

/// The loops that are past their limit and still running, one invocation of each. Inner loops come
/// first, since those around an endless one cannot end either.
///
/// `word` reads the root's word of that index; shaders may be running meanwhile, and the words may
/// be garbage. With no note standing it reads one word.
pub fn running_loops(word: impl Fn(usize) -> u32) -> Vec<Record> {
    if word(STANDING_NOTES) == 0 {
        return Vec::new();
    }
    let places = (0..PLACES).map(|it| NOTES + it * NOTE_WORDS);
    let mut notes: Vec<_> = places
        .filter(|start| word(*start) != 0)
        .filter_map(|start| whole_note(std::array::from_fn(|at| word(start + at))))
        .collect();
    notes.sort_by_key(|(depth, _)| std::cmp::Reverse(*depth));
    notes.into_iter().map(|(_, record)| record).collect()
}

/// With its depth.
fn whole_note(words: [u32; NOTE_WORDS]) -> Option<(u32, Record)> {
    let count = words[note::VALUE_WORDS] as usize;
    let values = words[note::VALUES..].get(..count)?;
    if words[0] != checksum(&words[1..note::VALUES + count]) {
        return None;
    }
    let mut record = [0; RECORD_WORDS];
    record[field::TAG] = words[note::TAG];
    record[field::CHECK] = words[note::CHECK];
    record[field::PROBLEM] = problem::LOOP_LIMIT;
    record[field::COMMAND] = words[note::COMMAND];
    record[field::INVOCATION..][..3].copy_from_slice(&words[note::INVOCATION..][..3]);
    record[field::DETAILS + 2] = words[note::LIMIT];
    record[field::CALL_PATH] = words[note::CALL_PATH];
    record[field::VALUES..]
        .get_mut(..count)?
        .copy_from_slice(values);
    Some((words[note::DEPTH], Record(record, RECORD_WORDS)))
}

fn checksum(words: &[u32]) -> u32 {
    let step = |sum: u32, word: &u32| sum.wrapping_add(*word).wrapping_mul(MULTIPLIER);
    words.iter().fold(MULTIPLIER, step).rotate_right(16) | 1
}

#[cfg(test)]
mod tests {
    use std::cell::Cell;

    use super::*;
    use crate::root::WORDS;

    /// Gives where it starts.
    fn write(root: &mut [u32], tag: u32, depth: u32, values: &[u32]) -> usize {
        let start = place(tag, 0) as usize;
        let words = &mut root[start..][..note::VALUES + values.len()];
        (words[note::TAG], words[note::DEPTH]) = (tag, depth);
        words[note::VALUE_WORDS] = values.len() as u32;
        words[note::VALUES..].copy_from_slice(values);
        words[0] = checksum(&words[1..]);
        root[STANDING_NOTES] += 1;
        start
    }

    fn tags(root: &[u32]) -> Vec<u32> {
        Vec::from_iter(running_loops(|at| root[at]).iter().map(Record::tag))
    }

    #[test]
    fn inner_loops_come_first() {
        let mut root = vec![0; WORDS];
        for (tag, depth) in [(1, 1), (2, 0), (3, 2)] {
            write(&mut root, tag, depth, &[]);
        }
        assert_eq!(tags(&root), [3, 1, 2]);
    }

    #[test]
    fn a_note_counts_only_while_it_is_whole() {
        let mut root = vec![0; WORDS];
        write(&mut root, 7, 0, &[1, 2, 3]);
        let start = write(&mut root, 7, 0, &[5]);
        let record = &running_loops(|at| root[at])[0];
        assert_eq!(record.0[field::VALUES..][..3], [5, 0, 0]);
        for at in start..=start + note::VALUES {
            root[at] ^= 1;
            assert!(tags(&root).is_empty(), "word {}", at - start);
            root[at] ^= 1;
        }
    }

    #[test]
    fn with_no_note_one_word_is_read() {
        let reads = Cell::new(0);
        let zero = |_| {
            reads.set(reads.get() + 1);
            0
        };
        assert_eq!((running_loops(zero), reads.get()), (Vec::new(), 1));
    }

    #[test]
    fn garbage_gives_no_note() {
        let mut random = fastrand::Rng::with_seed(1);
        for largest in [3, 40, u32::MAX] {
            let root: Vec<u32> = (0..WORDS).map(|_| random.u32(1..=largest)).collect();
            assert!(tags(&root).is_empty());
        }
    }
}
