//! The block that holds what invocations read on their way to a finding. It starts as [`WORDS`] zeros.
//!
//! Its pages are taken in turn. A chosen invocation takes one when it starts, and any other when it
//! ends after a finding. A page is sealed only after a finding, and is then never taken again. Two
//! invocations can come to write one page, which its checksum shows.

pub(crate) const PAGES: u32 = 64;
pub(crate) const PAGE_WORDS: u32 = 4096;
/// The size of the block.
pub const WORDS: usize = (PAGES * PAGE_WORDS) as usize;

/// How many words the log of a chosen invocation may have.
pub const LONG: u32 = 4000;
/// Every invocation pays for its short log, and a longer one costs several times as much.
pub const SHORT: u32 = 64;
/// The most that [`Options::short_log`](crate::Options::short_log) may be.
pub const LONGEST_SHORT: u32 = 256;
/// Words are added up to this many at a time, so a log may run that far past its limit.
pub(crate) const BATCH: usize = 16;

pub(crate) const MAX_CONSTANT_WORDS: usize = 64;
/// The checksum takes in the log, the constants, and then the header's other words.
pub(crate) const MULTIPLIER: u32 = 0x9e37_79b9;

/// Where a page holds what. The first word is its checksum, with the lowest bit set.
pub(crate) mod page {
    /// The records of the invocation have the same.
    pub const KEY: usize = 1;
    /// How many words the checksum covers, and how many of those are the log.
    pub const STORED: usize = 2;
    pub const USABLE: usize = 3;
    pub const IS_LONG: usize = 4;
    pub const CONSTANTS: usize = 8;
    pub const LOG: usize = CONSTANTS + super::MAX_CONSTANT_WORDS;
}

pub(crate) struct Page {
    pub words: Vec<u32>,
    pub constants: Vec<u32>,
    pub is_long: bool,
    pub is_verified: bool,
}

/// `word` reads the block's word of that index; shaders may be running, and the words may be garbage.
pub(crate) fn find(word: impl Fn(usize) -> u32, key: u32, constant_words: usize) -> Option<Page> {
    let mut starts = (0..WORDS).step_by(PAGE_WORDS as usize);
    let start = starts.find(|start| key != 0 && word(start + page::KEY) == key)?;
    let read =
        |first: usize, count: usize| Vec::from_iter((start + first..).take(count).map(&word));
    let header = read(0, page::IS_LONG + 1);
    let stored = (header[page::STORED] as usize).min(PAGE_WORDS as usize - page::LOG);
    let (mut words, constants) = (
        read(page::LOG, stored),
        read(page::CONSTANTS, constant_words),
    );
    let all = words.iter().chain(&constants).chain(&header[1..]);
    let sum = all.fold(0u32, |sum, it| {
        sum.wrapping_mul(MULTIPLIER).wrapping_add(*it)
    });
    words.truncate(header[page::USABLE] as usize);
    Some(Page {
        is_verified: sum << 1 | 1 == header[0],
        is_long: header[page::IS_LONG] != 0,
        words,
        constants,
    })
}
