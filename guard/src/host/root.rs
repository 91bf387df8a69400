//! The block that guarded shaders write their findings to. It starts as [`WORDS`] zeros.
//!
//! The host never resets any of it: a check records once, a record is used once, and the note of
//! a long loop is withdrawn by the invocation that wrote it.

pub use super::notes::running_loops;
use super::notes::{NOTE_WORDS, PLACES};

/// The size of the block.
pub const WORDS: usize = NOTES + NOTES_WORDS;
/// Those at its end that hold the notes of long loops.
pub const NOTES_WORDS: usize = PLACES * NOTE_WORDS;

/// The link to the top of the [`AddressTable`](crate::AddressTable). With 0, device addresses are
/// not checked.
pub const ADDRESS_TABLE: usize = 0;
/// How many links after the one to no node can be followed without leaving the table's memory.
pub(crate) const ADDRESS_LINKS: usize = 1;
/// Counts the table's changes. Words 4 to 15 stay 0, and are the node that stands for none.
pub(crate) const ADDRESS_VERSION: usize = 2;

/// Always 0, so it reads as the slot table of a set with no bindings.
pub(crate) const EMPTY_SLOT_TABLE: usize = 4;
/// Away from the words that every invocation reads.
pub(crate) const COUNT: usize = 32;
/// How many of the notes' places are taken.
pub(crate) const STANDING_NOTES: usize = 33;
/// Counts the pages of the [`logs`](crate::logs) that have been taken.
pub(crate) const NEXT_PAGE: usize = 34;
/// Sixteen words that stay 0, for a load that may not be made.
pub(crate) const ZEROS: usize = 48;
pub(crate) const RECORDS: usize = 64;
pub(crate) const RECORD_WORDS: usize = 32;
pub(crate) const CAPACITY: u32 = 1024;
/// A bit for each check that has recorded, found by hashing, so that modules need no room of their
/// own. Even with every record used, a check loses its bit to another once in a thousand times.
pub(crate) const CLAIMS: usize = RECORDS + CAPACITY as usize * RECORD_WORDS;
pub(crate) const CLAIM_WORDS: usize = 1 << 15;
pub(crate) const NOTES: usize = CLAIMS + CLAIM_WORDS;

/// A record's first word is this plus the sum of the others. That tells a whole record from one
/// still being written, without a barrier in the shader.
pub(crate) const SEAL: u32 = 0x6775_6172;

/// Where a record holds what.
pub(crate) mod field {
    pub const TAG: usize = 1;
    pub const CHECK: usize = 2;
    pub const PROBLEM: usize = 3;
    pub const COMMAND: usize = 4;
    pub const INVOCATION: usize = 5;
    /// Four words: address and base, or index (two words), bound and element.
    pub const DETAILS: usize = 8;
    pub const CALL_PATH: usize = 12;
    /// A buffer's id, or an index into the module's bindings.
    pub const SUBJECT: usize = 13;
    /// The key of the invocation's page among the logs, and how many words it had read.
    pub const LOG_KEY: usize = 14;
    pub const LOG_LENGTH: usize = 15;
    pub const VALUES: usize = 16;
}

/// What a check found; 0 is nothing.
pub(crate) mod problem {
    pub const POINTER_OUT_OF_BOUNDS: u32 = 1;
    pub const WILD_POINTER: u32 = 3;
    pub const BUFFER_INDEX: u32 = 4;
    /// Index and bound are in bytes.
    pub const BUFFER_RANGE: u32 = 5;
    pub const ARRAY_INDEX: u32 = 6;
    pub const DESCRIPTOR_INDEX: u32 = 7;
    pub const NEVER_WRITTEN: u32 = 8;
    pub const DESTROYED: u32 = 9;
    pub const LOOP_LIMIT: u32 = 10;
    pub const BREAKPOINT: u32 = 11;
    /// Added to one of the above if the access was let through.
    pub const AMBIGUOUS: u32 = 16;
}

/// The first of a check's two bits among the claims. The second is for an ambiguous finding.
pub(crate) fn claim_bit(tag: u32, check: u32) -> u32 {
    let bits = CLAIM_WORDS as u32 * 32;
    let first = tag.wrapping_mul(0x9e37_79b9) >> (u32::BITS - bits.ilog2());
    first.wrapping_add(check).wrapping_mul(2) % bits
}

/// Flips a claim's bit to that of the chosen invocation, which records even after another has.
pub(crate) const CHOSEN_CLAIM: u32 = CLAIM_WORDS as u32 * 16;

/// One finding as the GPU wrote it. [`Checks::describe`](crate::Checks::describe) reads it.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Record(
    pub(crate) [u32; RECORD_WORDS],
    /// How many of the words can be trusted.
    pub(crate) usize,
);

impl Record {
    /// The [`Options::tag`](crate::Options::tag) of the module that wrote it.
    pub fn tag(&self) -> u32 {
        self.0[field::TAG]
    }
}

/// Hands out each record of one root once. `word` reads the root's word of that index; shaders
/// may be running meanwhile, and the words may be garbage.
#[derive(Clone, Debug, Default)]
pub struct Reader {
    begun: u32,
    unfinished: Vec<u32>,
}

fn start_of(index: u32) -> usize {
    RECORDS + index as usize * RECORD_WORDS
}

impl Reader {
    /// The records that have become whole since the last call. With none begun it reads one word.
    pub fn take_new(&mut self, word: impl Fn(usize) -> u32) -> Vec<Record> {
        let begun = word(COUNT).min(CAPACITY).max(self.begun);
        self.unfinished.extend(self.begun..begun);
        self.begun = begun;
        let mut records = Vec::new();
        self.unfinished.retain(|&index| {
            let start = start_of(index);
            let words: [u32; RECORD_WORDS] = std::array::from_fn(|at| word(start + at));
            let sum = words[1..]
                .iter()
                .fold(SEAL, |sum, it| sum.wrapping_add(*it));
            records.extend((sum == words[0]).then_some(Record(words, RECORD_WORDS)));
            sum != words[0]
        });
        records
    }

    /// Whether a record has its first words, which are written last, and still fails its checksum.
    pub fn has_unsealed(&self, word: impl Fn(usize) -> u32) -> bool {
        self.unfinished
            .iter()
            .any(|index| word(start_of(*index) + field::TAG) != 0)
    }

    /// Those records, without their captured values. A compiler may give an undefined value one
    /// thing in the record and another in its checksum, which then never comes right.
    pub fn take_unsealed(&mut self, word: impl Fn(usize) -> u32) -> Vec<Record> {
        let is_written = |index: &mut u32| word(start_of(*index) + field::TAG) != 0;
        let record = |index| {
            Record(
                std::array::from_fn(|at| word(start_of(index) + at)),
                field::VALUES,
            )
        };
        self.unfinished
            .extract_if(.., is_written)
            .map(record)
            .collect()
    }

    /// How many findings there was no room for, in all.
    pub fn dropped(&self, word: impl Fn(usize) -> u32) -> u32 {
        word(COUNT).saturating_sub(CAPACITY)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    fn write(root: &mut [u32], index: usize, tag: u32) {
        let record = &mut root[RECORDS + index * RECORD_WORDS..];
        (record[0], record[field::TAG]) = (SEAL + tag, tag);
    }

    #[test]
    fn a_record_is_handed_out_once_and_only_when_whole() {
        let (mut root, mut reader) = (vec![0; WORDS], Reader::default());
        let mut tags = |root: &[u32]| -> Vec<u32> {
            let records = reader.take_new(|at| root[at]);
            records.iter().map(Record::tag).collect()
        };
        root[COUNT] = 2;
        write(&mut root, 1, 7);
        assert_eq!(tags(&root), [7]);
        write(&mut root, 0, 9);
        assert_eq!(tags(&root), [9]);
        assert!(tags(&root).is_empty());
    }

    #[test]
    fn garbage_gives_no_record() {
        let mut random = fastrand::Rng::with_seed(1);
        let root: Vec<u32> = (0..WORDS).map(|_| random.u32(..)).collect();
        assert_eq!(Reader::default().take_new(|at| root[at]), []);
    }
}
