//! Checks an access through a device address.
//!
//! Accesses whose bases come from the same place share a cache with the range of the buffer last
//! found. While they stay in it, a check is a subtraction and a few comparisons.

use rspirv::spirv::{Op, StorageClass};
use rustc_hash::FxHashMap;

use super::bases::Bases;
use super::origins::{Source, Summary};
use crate::emit::Wide;
use crate::runtime::{Rewriter, Subject, Verdict};

/// A function that is handed different buffers has a cache for each way to call it, up to this.
const MAX_CACHES: u32 = 8;

pub(super) struct Pointers<'a> {
    r: &'a Rewriter<'a>,
    bases: Bases<'a>,
    /// How many ways there are to reach each function.
    paths: &'a [u32],
    caches: FxHashMap<(Vec<Source>, Option<usize>), u32>,
}

impl<'a> Pointers<'a> {
    pub fn new(r: &'a Rewriter<'a>, paths: &'a [u32]) -> Self {
        Self {
            r,
            bases: Bases::new(r),
            paths,
            caches: FxHashMap::default(),
        }
    }

    /// Gives whether the access may go ahead.
    pub fn check(&mut self, subject: &Subject<'_>, pointer: u32) -> u32 {
        let (r, b) = (self.r, self.r.b);
        let (base, summary) = (self.bases.of(pointer), self.bases.origins.summary(pointer));
        let cache = self.cache(&summary, subject.pos.function);
        let [low, high, length] = b.words(b.load(b.uvec4, cache));
        let start = Wide { low, high };
        let address = b.address_of(r.types, pointer, r.program.type_of(pointer));

        let offset = b.wide_sub(b.split(address), start);
        let starts_inside = b.and(b.is(offset.high, 0), b.less(offset.low, length));
        let has_room = b.at_most(b.constant(subject.size), b.sub(length, offset.low));
        let mut is_cached = b.and(starts_inside, has_room);
        let chain = r.program.chain(pointer);
        let is_near = chain.root == base.id && !r.program.constant_indices(&chain).contains(&None);
        if !summary.is_invariant && !is_near {
            let offset = b.wide_sub(b.split(base.pair(r)), start);
            is_cached = b.and(
                is_cached,
                b.and(b.is(offset.high, 0), b.at_most(offset.low, length)),
            );
        }

        let look_up = || {
            let base = base.pair(r);
            let found = r.classify(base, address, subject.size, summary.is_guess);
            b.store(cache, found);
            let ([.., problem], address, base) =
                (b.words::<4>(found), b.split(address), b.split(base));
            let verdict = Verdict {
                problem,
                details: [address.low, address.high, base.low, base.high],
                subject: b.load(b.uint, r.found_buffer()),
            };
            r.enforce(subject, verdict)
        };
        b.choose(is_cached, b.bool, || b.truth(true), look_up)
    }

    /// A pointer to it.
    fn cache(&mut self, summary: &Summary, function: usize) -> u32 {
        let b = self.r.b;
        let count = self.paths[function].min(MAX_CACHES);
        let by_caller = (summary.sources.len() > 1 && count > 1).then_some(function);
        let entry = self.caches.entry((summary.sources.clone(), by_caller));
        if by_caller.is_none() {
            return *entry.or_insert_with(|| b.cell(b.uvec4));
        }
        let count = b.constant(count);
        let caches = *entry.or_insert_with(|| b.cell(b.ty(Op::TypeArray, &[b.uvec4, count])));
        let index = b.op(
            Op::UMod,
            b.uint,
            &[b.load(b.uint, self.r.call_path()), count],
        );
        b.op(
            Op::AccessChain,
            b.pointer(StorageClass::Private, b.uvec4),
            &[caches, index],
        )
    }
}
