//! Writes a finding to the root, if it is the first of its check.

use crashtrace_dump::{CapturedValue, CodeSite, GuardAccess};
use rspirv::spirv::{Capability, Op, Scope};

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
        let b = self.b;
        let captured = values::choose(self.program, subject.pos, subject.inputs);
        let mut words = Vec::new();
        for &(id, _) in &captured {
            let (low, high) = b.bits(self.types, id, self.program.type_of(id));
            words.extend([low].into_iter().chain(high));
        }
        let check = self.add_check(subject, captured.into_iter().map(|it| it.1).collect());
        let claim = root::claim_bit(self.options.tag, check);
        let mut arguments = vec![b.constant(check), b.constant(claim)];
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

    fn add_check(&self, subject: &Subject<'_>, values: Vec<CapturedValue>) -> u32 {
        let list = &mut self.checks.borrow_mut().list;
        list.push(Check {
            site: subject.site,
            access: subject.access,
            size: subject.size,
            values,
        });
        list.len() as u32 - 1
    }

    fn report_function(&self, value_quads: usize) -> u32 {
        let b = self.b;
        let types = [vec![b.uint; 4], vec![b.uvec4; 1 + value_quads]].concat();
        let body = |parameters: &[u32]| {
            let (&[check, claim, problem, subject, details], values) =
                parameters.split_first_chunk()?;
            let ambiguous = b.shift_right(problem, b.constant(problem::AMBIGUOUS.ilog2()));
            self.with_new_record(b.add(claim, ambiguous), |record| {
                let (zero, [x, y, z]) = (b.constant(0), self.invocation());
                let whose = b.quad([self.command(), x, y, z]);
                let rest = b.quad([b.load(b.uint, self.call_path()), subject, zero, zero]);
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
        let scope = match self.types.has(Capability::VulkanMemoryModel) {
            true => Scope::QueueFamily,
            false => Scope::Device,
        };
        let atomic = |op, pointer, value| {
            b.op(
                op,
                b.uint,
                &[pointer, b.constant(scope as u32), b.constant(0), value],
            )
        };
        let word = |index| b.element(self.root(), 1, index, true);
        let claims = word(b.plus(b.shift_right(claim, b.constant(5)), root::CLAIMS as u32));
        let mask = b.shift_left(b.constant(1), b.bit_and(claim, b.constant(31)));
        let is_free = |claims| b.is(b.bit_and(claims, mask), 0);
        // A bug that every invocation has must not cost an atomic each.
        b.when(is_free(b.load_aligned(claims, 1)), || {
            b.when(is_free(atomic(Op::AtomicOr, claims, mask)), || {
                let count = word(b.constant(root::COUNT as u32));
                let number = atomic(Op::AtomicIAdd, count, b.constant(1));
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
