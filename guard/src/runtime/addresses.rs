//! The slow path of a pointer check: finds the buffer in the address table, and judges the access.

use rspirv::spirv::{LoopControl, Op};

use super::Rewriter;
use crate::code::Inst;
use crate::emit::{Shared, Wide};
use crate::host::addresses::{ENTRY_QUADS, state};
use crate::root::{self, problem};

/// Without a loop, a table of more than 2^14 segments is not searched.
const UNROLLED_STEPS: u32 = 14;

#[derive(Clone, Copy)]
struct Range {
    start: Wide,
    end: Wide,
}

struct Entry {
    inner: Range,
    outer: Range,
    state: u32,
    id: u32,
}

impl Rewriter<'_> {
    /// Gives a quad: the start (two words) and length of a range in which accesses from this base
    /// need no further look, and the problem. `is_guess` says that the base may be the wrong one.
    pub fn classify(&self, base: u32, address: u32, size: u32, is_guess: bool) -> u32 {
        let b = self.b;
        let body = |parameters: &[u32]| {
            let &[base, address, size, is_guess] = parameters.first_chunk()?;
            let table = b.read(self.root(), 1, b.constant(root::ADDRESS_TABLE as u32));
            let mut is_usable = b.is_not(table, 0);
            let table = b.shift_right(table, b.constant(2));
            if self.options.avoid_loops {
                let [half] = b.words(b.read(self.root(), 4, table));
                is_usable = b.and(is_usable, b.less(half, b.constant(1 << UNROLLED_STEPS)));
            }
            let judge = || self.judge(table, base, address, size, is_guess);
            Some(b.choose(is_usable, b.uvec4, judge, || b.null(b.uvec4)))
        };
        let parameters = [b.uvec2, b.uvec2, b.uint, b.bool];
        let function = b.once(Shared::Classify, || b.function(b.uvec4, &parameters, body));
        b.call(
            b.uvec4,
            function,
            &[base, address, b.constant(size), b.truth(is_guess)],
        )
    }

    /// The cell in which `classify` leaves the id of the buffer that a problem concerns.
    pub fn found_buffer(&self) -> u32 {
        self.b
            .once(Shared::FoundBuffer, || self.b.cell(self.b.uint))
    }

    fn judge(&self, table: u32, base: u32, address: u32, size: u32, is_guess: u32) -> u32 {
        let b = self.b;
        let (own, at) = (self.entry(table, base), b.split(address));
        let holds = |range: Range| {
            let room = b.saturate(b.wide_sub(range.end, at));
            let is_inside = b.and(
                b.wide_at_most(range.start, at),
                b.wide_at_most(at, range.end),
            );
            b.and(is_inside, b.at_most(size, room))
        };
        let result = |range: Range, problem| {
            let length = b.saturate(b.wide_sub(range.end, range.start));
            b.quad([range.start.low, range.start.high, length, problem])
        };
        let outside = || {
            let landing = self.entry(table, address);
            let (is_live, lands_live) = (b.is(own.state, state::LIVE), holds(landing.outer));
            let is_aliased = holds(own.outer);
            let may_be_legal = b.or(is_aliased, b.and(is_guess, lands_live));
            let overrun = problem::POINTER_OUT_OF_BOUNDS;
            let from_live = b.select_constant(may_be_legal, overrun + problem::AMBIGUOUS, overrun);

            let is_stray = b.is(own.state, state::NOTHING);
            let nearest = b.select(is_stray, landing.state, own.state);
            let is_freed = b.is(nearest, state::FREED);
            let not_freed = b.select_constant(is_stray, problem::WILD_POINTER, overrun);
            let from_dead = b.select(is_freed, b.constant(problem::POINTER_TO_FREED), not_freed);
            let from_dead = b.select(lands_live, b.constant(0), from_dead);

            b.store(self.found_buffer(), b.select(is_stray, landing.id, own.id));
            // Aliased buffers would otherwise come here for every access.
            let known = Range {
                start: b.select_wide(is_aliased, own.outer.start, own.inner.start),
                end: b.select_wide(is_aliased, own.outer.end, own.inner.end),
            };
            result(known, b.select(is_live, from_live, from_dead))
        };
        b.choose(
            holds(own.inner),
            b.uvec4,
            || result(own.inner, b.constant(0)),
            outside,
        )
    }

    /// `table` counts quads from the root.
    fn entry(&self, table: u32, address: u32) -> Entry {
        let b = self.b;
        let body = |parameters: &[u32]| {
            let &[table, address] = parameters.first_chunk()?;
            Some(self.search(table, b.split(address)))
        };
        let function = b.once(Shared::Search, || {
            b.function(b.uint, &[b.uint, b.uvec2], body)
        });
        let entry = b.call(b.uint, function, &[table, address]);
        let quad = |at| b.read(self.root(), 4, b.plus(entry, at));
        let range = |at| {
            let words: [u32; 4] = b.words(quad(at));
            let [start, end] = [0, 2].map(|at| Wide {
                low: words[at],
                high: words[at + 1],
            });
            Range { start, end }
        };
        let [state, id] = b.words(quad(2));
        Entry {
            inner: range(0),
            outer: range(1),
            state,
            id,
        }
    }

    /// The entry of the last segment that starts at or before the address, in quads from the root.
    fn search(&self, table: u32, address: Wide) -> u32 {
        let b = self.b;
        let [half, entries, last] = b.words(b.read(self.root(), 4, table));
        let first_key = b.shift_left(b.plus(table, 1), b.constant(1));
        let step = |key, stride| {
            let candidate = b.add(key, stride);
            let start = b.split(b.read(self.root(), 2, candidate));
            let key = b.select(b.wide_at_most(start, address), candidate, key);
            (key, b.shift_right(stride, b.constant(1)))
        };
        let (key, _) = match self.options.avoid_loops {
            true => {
                (0..UNROLLED_STEPS).fold((first_key, half), |(key, stride), _| step(key, stride))
            }
            false => self.repeat_until_zero((first_key, half), step),
        };
        let segment = b.min(b.sub(key, first_key), last);
        b.add(
            b.add(table, entries),
            b.mul(segment, b.constant(ENTRY_QUADS)),
        )
    }

    /// Applies `step`, which must not branch, until the second word is 0.
    fn repeat_until_zero(
        &self,
        first: (u32, u32),
        step: impl Fn(u32, u32) -> (u32, u32),
    ) -> (u32, u32) {
        let b = self.b;
        let [header, latch, merge, key, stride] = std::array::from_fn(|_| b.id());
        let (body, next) = b.capture(|| step(key, stride));
        let entry = b.go_to(header);
        b.begin(header);
        b.push(Inst::new(
            Op::Phi,
            b.uint,
            key,
            &[first.0, entry, next.0, latch],
        ));
        b.push(Inst::new(
            Op::Phi,
            b.uint,
            stride,
            &[first.1, entry, next.1, latch],
        ));
        body.into_iter().for_each(|inst| b.push(inst));
        b.effect(
            Op::LoopMerge,
            &[merge, latch, LoopControl::DONT_UNROLL.bits()],
        );
        b.go_to(latch);
        b.begin(latch);
        b.effect(Op::BranchConditional, &[b.is_not(next.1, 0), header, merge]);
        b.begin(merge);
        next
    }
}
