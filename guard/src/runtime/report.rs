//! Writes a finding to the root, if it is the first of its check.

use crashtrace_dump::{CodeSite, GuardAccess};
use rspirv::spirv::Op;

use super::Rewriter;
use crate::checks::Check;
use crate::code::Pos;
use crate::emit::{Builder, Shared};
use crate::passes::values;
use crate::root::{self, problem};

/// What a check is about.
pub(crate) struct Subject<'a> {
    /// Where the check stands.
    pub pos: Pos,
    pub site: CodeSite,
    pub access: GuardAccess,
    pub size: u32,
    /// The values whose origins are worth capturing.
    pub inputs: &'a [u32],
}

/// The ids of the words that a check has computed, as a record holds them.
#[derive(Clone, Copy)]
pub(crate) struct Verdict {
    pub problem: u32,
    pub details: [u32; 4],
    pub subject: u32,
}

impl Verdict {
    /// The first that has found something.
    pub fn first(b: &Builder<'_>, verdicts: &[Self]) -> Option<Self> {
        verdicts.iter().copied().rev().reduce(|later, earlier| {
            let found = b.is_not(earlier.problem, 0);
            let pick = |first, second| {
                if first == second {
                    first
                } else {
                    b.select(found, first, second)
                }
            };
            Self {
                problem: pick(earlier.problem, later.problem),
                details: std::array::from_fn(|at| pick(earlier.details[at], later.details[at])),
                subject: pick(earlier.subject, later.subject),
            }
        })
    }
}

impl Rewriter<'_> {
    /// Reports what was found, if anything. Gives whether the access may go ahead.
    pub fn enforce(&self, subject: &Subject<'_>, verdict: Verdict) -> u32 {
        let b = self.b;
        b.when(b.is_not(verdict.problem, 0), || {
            self.report(subject, verdict)
        });
        // Nothing found wraps around, to above the ambiguous ones.
        let less_one = b.sub(verdict.problem, b.constant(1));
        b.at_most(b.constant(problem::AMBIGUOUS), less_one)
    }

    pub fn report(&self, subject: &Subject<'_>, verdict: Verdict) {
        let (check, words) = self.add_check(subject);
        let waiting = self.log.get().and_then(|it| it.waiting.get(&subject.pos));
        self.call_report([check, check, *waiting.unwrap_or(&0)], verdict, &words);
    }

    /// `stop` is the instruction that follows. The check of the number `claim` records for all.
    pub fn report_break(
        &self,
        subject: &Subject<'_>,
        verdict: Verdict,
        stop: CodeSite,
        claim: u32,
    ) {
        // One more use of a float could keep the driver from fusing what makes it.
        let (check, words) = self.add_check_of(subject, false);
        self.checks.borrow_mut().list[check as usize].stop = stop;
        let offset = self.log.get().map_or(0, |log| {
            let [waiting, ahead] =
                [&log.waiting, &log.ahead].map(|it| *it.get(&subject.pos).unwrap_or(&0));
            waiting.wrapping_sub(ahead)
        });
        self.call_report([check, claim, offset], verdict, &words);
    }

    /// `offset` is how many more words the invocation has read than its log has.
    fn call_report(&self, [check, claim, offset]: [u32; 3], verdict: Verdict, words: &[u32]) {
        let b = self.b;
        let claim = root::claim_bit(self.options.tag, claim);
        let mut arguments = [check, claim, offset].map(|it| b.constant(it)).to_vec();
        arguments.extend([verdict.problem, verdict.subject, b.quad(verdict.details)]);
        let padded =
            |chunk: &[u32]| std::array::from_fn(|at| *chunk.get(at).unwrap_or(&b.constant(0)));
        arguments.extend(words.chunks(4).map(|chunk| b.quad(padded(chunk))));
        b.call(
            b.void(),
            self.report_function(words.len().div_ceil(4)),
            &arguments,
        );
    }

    /// Gives its number, and the words of the values that it captures.
    pub(super) fn add_check(&self, subject: &Subject<'_>) -> (u32, Vec<u32>) {
        self.add_check_of(subject, true)
    }

    fn add_check_of(&self, subject: &Subject<'_>, with_floats: bool) -> (u32, Vec<u32>) {
        let captured = values::choose(self.program, subject.pos, subject.inputs, with_floats);
        let mut words = Vec::new();
        for &(id, _) in &captured {
            let (low, high) = self.b.bits(self.types, id, self.program.type_of(id));
            words.extend([low].into_iter().chain(high));
        }
        let list = &mut self.checks.borrow_mut().list;
        list.push(Check {
            site: subject.site,
            stop: subject.site,
            access: subject.access,
            size: subject.size,
            values: captured.into_iter().map(|it| it.1).collect(),
        });
        (list.len() as u32 - 1, words)
    }

    fn report_function(&self, value_quads: usize) -> u32 {
        let b = self.b;
        let types = [vec![b.uint; 5], vec![b.uvec4; 1 + value_quads]].concat();
        let body = |parameters: &[u32]| {
            let (&[check, claim, offset, problem, subject, details], values) =
                parameters.split_first_chunk()?;
            let ambiguous = b.shift_right(problem, b.constant(problem::AMBIGUOUS.ilog2()));
            let claim = self.is_chosen().map_or(claim, |is_chosen| {
                b.bit_xor(claim, b.select_constant(is_chosen, root::CHOSEN_CLAIM, 0))
            });
            self.with_new_record(b.add(claim, ambiguous), |record| {
                let (zero, [x, y, z]) = (b.constant(0), self.invocation());
                let whose = b.quad([self.command(), x, y, z]);
                let log = self.log.get();
                let (key, length) =
                    log.map_or((zero, zero), |it| (it.key(b, record), it.length(b, offset)));
                let rest = b.quad([b.load(b.uint, self.call_path()), subject, key, length]);
                let quads = [&[whose, details, rest], values].concat();
                self.write_record(
                    record,
                    [b.constant(self.options.tag), check, problem],
                    &quads,
                );
            });
            None
        };
        b.once(Shared::Report(value_quads), || {
            b.function(b.void(), &types, body)
        })
    }

    /// `write` gets the index of the record's first quad.
    fn with_new_record(&self, claim: u32, write: impl FnOnce(u32)) {
        let b = self.b;
        let claims = b.plus(b.shift_right(claim, b.constant(5)), root::CLAIMS as u32);
        let mask = b.shift_left(b.constant(1), b.bit_and(claim, b.constant(31)));
        let is_free = |claims| b.is(b.bit_and(claims, mask), 0);
        // A bug that every invocation has must not cost an atomic each.
        let seen = b.load_aligned(b.element(self.root(), 1, claims, true), 1);
        b.when(is_free(seen), || {
            b.when(is_free(self.atomic(Op::AtomicOr, claims, &[mask])), || {
                let count = b.constant(root::COUNT as u32);
                let number = self.atomic(Op::AtomicIAdd, count, &[b.constant(1)]);
                b.when(b.less(number, b.constant(root::CAPACITY)), || {
                    let offset = b.mul(number, b.constant(root::RECORD_WORDS as u32 / 4));
                    write(b.plus(offset, root::RECORDS as u32 / 4));
                });
            });
        });
    }

    fn write_record(&self, record: u32, [tag, check, problem]: [u32; 3], quads: &[u32]) {
        let b = self.b;
        let mut sums = b.quad([b.constant(root::SEAL), tag, check, problem]);
        for (&quad, at) in quads.iter().zip(1..) {
            b.write_quad(self.root(), b.plus(record, at), quad);
            sums = b.op(Op::IAdd, b.uvec4, &[sums, quad]);
        }
        let [x, y, z, w] = b.words(sums);
        let seal = b.add(b.add(x, y), b.add(z, w));
        b.write_quad(self.root(), record, b.quad([seal, tag, check, problem]));
    }

    /// The cell with the number of the calls that led to the running function.
    pub fn call_path(&self) -> u32 {
        self.b.once(Shared::CallPath, || self.b.cell(self.b.uint))
    }
}
