//! Keeps what the invocation reads, and hands it to the host if it has made a finding.
//!
//! A short log lies in a private array, and is copied out when the invocation ends: drivers inline
//! everything, and a shader has far fewer ends than checks. A long one goes straight to its page.

use rspirv::spirv::{MemoryAccess, Op, StorageClass};
use rustc_hash::FxHashMap;

use super::Rewriter;
use crate::code::Pos;
use crate::emit::{Builder, Shared};
use crate::host::logs::{BATCH, LONG, MULTIPLIER, PAGE_WORDS, PAGES, page};
use crate::root::NEXT_PAGE;

/// A log counts on this far past its limit, so that it is still past it without a branch's words.
const SPARE: u32 = 2;

/// The cells of one invocation's log.
pub(crate) struct Log {
    /// The address of the pages.
    pages: u32,
    /// How many words it has. It stops growing once that is past the limit.
    length: u32,
    /// One more than the length at which a guard changed the invocation's way, or 0.
    cut: u32,
    /// What ties its records to its page, or 0 before the first.
    key: u32,
    is_handed_over: u32,
    /// The array, and the limit of the log in it.
    short: Option<(u32, u32)>,
    long: Option<LongLog>,
    /// Before each instruction, how many words are read and not yet added.
    pub waiting: FxHashMap<Pos, u32>,
    /// At a block's end, how many words of its branch are added already.
    pub ahead: FxHashMap<Pos, u32>,
}

struct LongLog {
    /// The index of the log's first word among the pages, or 0 if it has no page.
    start: u32,
    sum: u32,
}

impl Rewriter<'_> {
    /// Whether this is the invocation of [`Options::chosen`](crate::Options::chosen), if there is one.
    pub fn is_chosen(&self) -> Option<u32> {
        let (b, chosen) = (self.b, self.options.chosen?);
        let compare = || {
            let pairs = self.invocation().into_iter().zip(chosen);
            pairs.fold(b.truth(true), |all, (id, wanted)| {
                b.and(all, b.is(id, wanted))
            })
        };
        let cell = b.once(Shared::IsChosen, || {
            self.edits.computed_at_entry(b.bool, compare)
        });
        Some(b.load(b.bool, cell))
    }

    pub fn new_log(&self, address: u64) -> Log {
        let (b, pages) = (self.b, self.b.wide_constant(address));
        let short = Some(self.options.short_log)
            .filter(|it| *it > 0)
            .map(|limit| {
                let size = b.constant(limit + SPARE + BATCH as u32);
                let ty = b.declare(Op::TypeArray, 0, &[b.uint, size]);
                (b.variable(StorageClass::Private, ty, None), limit)
            });
        let take_page = || {
            let own = || {
                let (start, is_free) = self.next_page(pages);
                b.select(is_free, b.plus(start, page::LOG as u32), b.constant(0))
            };
            let is_chosen = self.is_chosen().unwrap_or(b.truth(false));
            b.choose(is_chosen, b.uint, own, || b.constant(0))
        };
        Log {
            long: self.options.chosen.map(|_| LongLog {
                start: self.edits.computed_at_entry(b.uint, take_page),
                sum: b.cell(b.uint),
            }),
            length: b.cell(b.uint),
            cut: b.cell(b.uint),
            key: b.cell(b.uint),
            is_handed_over: b.cell(b.bool),
            waiting: FxHashMap::default(),
            ahead: FxHashMap::default(),
            pages,
            short,
        }
    }

    /// The index of its first word, and whether it may be written.
    fn next_page(&self, pages: u32) -> (u32, u32) {
        let b = self.b;
        let turn = self.atomic(
            Op::AtomicIAdd,
            b.constant(NEXT_PAGE as u32),
            &[b.constant(1)],
        );
        let start = b.mul(
            b.bit_and(turn, b.constant(PAGES - 1)),
            b.constant(PAGE_WORDS),
        );
        let seal = self.atomic_in(pages, Op::AtomicLoad, start, &[]);
        (start, b.is(seal, 0))
    }

    /// The function to call before the invocation ends. `constants` writes the words of the
    /// specialization constants, which cost the log nothing this way.
    pub fn hand_over_function(&self, log: &Log, constants: impl Fn() -> Vec<u32>) -> u32 {
        let b = self.b;
        let seal = |start, stored, sum, limit, is_long| {
            let constants = constants();
            for (word, at) in constants.iter().zip(page::CONSTANTS as u32..) {
                log.write(b, b.plus(start, at), *word);
            }
            let uncut = b.sub(b.load(b.uint, log.cut), b.constant(1));
            let usable = b.min(b.min(b.load(b.uint, log.length), uncut), b.constant(limit));
            let header = [b.load(b.uint, log.key), stored, usable, b.constant(is_long)];
            let sum = checksum(b, checksum(b, sum, &constants), &header);
            for (word, at) in header.into_iter().zip(1..) {
                log.write(b, b.plus(start, at), word);
            }
            self.store_atomically_in(log.pages, start, b.plus(b.add(sum, sum), 1));
        };
        let short = || {
            let Some((array, limit)) = log.short else {
                return;
            };
            let (start, is_free) = self.next_page(log.pages);
            b.when(is_free, || {
                let sum = log.copy_out(b, (array, limit), start, self.options.avoid_loops);
                seal(start, b.constant(limit), sum, limit, 0);
            });
        };
        b.function(b.void(), &[], |_| {
            let is_due = b.not(b.load(b.bool, log.is_handed_over));
            b.when(b.and(is_due, b.is_not(b.load(b.uint, log.key), 0)), || {
                b.store(log.is_handed_over, b.truth(true));
                let Some(long) = &log.long else {
                    return short();
                };
                let first = b.load(b.uint, long.start);
                b.when(b.is(first, 0), short);
                b.when(b.is_not(first, 0), || {
                    let start = b.sub(first, b.constant(page::LOG as u32));
                    seal(
                        start,
                        b.load(b.uint, log.length),
                        b.load(b.uint, long.sum),
                        LONG,
                        1,
                    );
                });
            });
            None
        })
    }
}

impl Log {
    pub fn append(&self, b: &Builder<'_>, words: &[u32]) {
        for batch in words.chunks(BATCH) {
            let function = b.once(Shared::Append(batch.len()), || {
                b.function(b.void(), &vec![b.uint; batch.len()], |words| {
                    self.append_if_it_fits(b, words);
                    None
                })
            });
            b.call(b.void(), function, batch);
        }
    }

    fn append_if_it_fits(&self, b: &Builder<'_>, words: &[u32]) {
        let length = b.load(b.uint, self.length);
        let start = self.long.as_ref().map(|it| b.load(b.uint, it.start));
        let grow = || b.store(self.length, b.plus(length, words.len() as u32));
        if let Some((array, limit)) = self.short {
            let limit = limit + SPARE;
            let fits = b.at_most(length, b.constant(limit));
            b.when(start.map_or(fits, |it| b.and(fits, b.is(it, 0))), || {
                // A CPU driver may compute the place even for invocations that do not come here.
                let first = start.map_or(length, |_| b.min(length, b.constant(limit)));
                for (word, at) in words.iter().zip(0..) {
                    b.store(element(b, array, b.plus(first, at)), *word);
                }
                grow();
            });
        }
        if let Some((long, start)) = self.long.as_ref().zip(start) {
            b.when(
                b.and(
                    b.is_not(start, 0),
                    b.at_most(length, b.constant(LONG + SPARE)),
                ),
                || {
                    let first = b.add(start, length);
                    for (word, at) in words.iter().zip(0..) {
                        self.write(b, b.plus(first, at), *word);
                    }
                    b.store(long.sum, checksum(b, b.load(b.uint, long.sum), words));
                    grow();
                },
            );
        }
    }

    /// The key for a record whose own number, which is not 0, is `record`.
    pub(super) fn key(&self, b: &Builder<'_>, record: u32) -> u32 {
        let earlier = b.load(b.uint, self.key);
        let key = b.select(b.is(earlier, 0), record, earlier);
        b.store(self.key, key);
        key
    }

    /// How many words the invocation has read, if `offset` more than were added.
    pub(super) fn length(&self, b: &Builder<'_>, offset: u32) -> u32 {
        b.add(b.load(b.uint, self.length), offset)
    }

    /// Ends it here if the condition holds: a replay would not go the way that the invocation does.
    pub fn cut_if(&self, b: &Builder<'_>, condition: u32) {
        b.when(condition, || {
            let (cut, here) = (b.load(b.uint, self.cut), self.length(b, b.constant(1)));
            b.store(self.cut, b.select(b.is(cut, 0), here, cut));
        });
    }

    /// Gives the checksum so far. A loop keeps the code small, and few of the words in registers.
    fn copy_out(
        &self,
        b: &Builder<'_>,
        (array, limit): (u32, u32),
        start: u32,
        avoid_loops: bool,
    ) -> u32 {
        let (length, zero, sum) = (b.load(b.uint, self.length), b.constant(0), b.cell(b.uint));
        let first = b.plus(start, page::LOG as u32);
        let copy_quad = |at: u32| {
            let words = std::array::from_fn(|part| {
                let at = b.plus(at, part as u32);
                b.select(
                    b.less(at, length),
                    b.load(b.uint, element(b, array, at)),
                    zero,
                )
            });
            let quad = b.shift_right(b.add(first, at), b.constant(2));
            b.write_quad(self.pages, quad, b.quad(words));
            b.store(sum, checksum(b, b.load(b.uint, sum), &words));
        };
        match avoid_loops {
            true => (0..limit)
                .step_by(4)
                .for_each(|at| copy_quad(b.constant(at))),
            false => b.count_up(limit, 4, copy_quad),
        }
        b.load(b.uint, sum)
    }

    fn write(&self, b: &Builder<'_>, index: u32, word: u32) {
        let pointer = b.element(self.pages, 1, index, true);
        b.effect(Op::Store, &[pointer, word, MemoryAccess::ALIGNED.bits(), 4]);
    }
}

fn element(b: &Builder<'_>, array: u32, index: u32) -> u32 {
    b.op(
        Op::AccessChain,
        b.pointer(StorageClass::Private, b.uint),
        &[array, index],
    )
}

fn checksum(b: &Builder<'_>, sum: u32, words: &[u32]) -> u32 {
    let step = |sum, word: &u32| b.add(b.mul(sum, b.constant(MULTIPLIER)), *word);
    words.iter().fold(sum, step)
}
