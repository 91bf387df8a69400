//! Which scalars of each value the shader has a use for.
//!
//! Compilers load a whole structure for one member, and leave it to the driver to drop the rest.
//! Logging the rest would fill the log, and make the GPU read memory that may not be there.

use std::ops::Range;

use rspirv::spirv::{Op, StorageClass};
use rustc_hash::FxHashMap;

use crate::code::{Code, Statement, Types};

/// Stopping early only leaves values out of the log.
const MAX_ROUNDS: usize = 24;
/// A larger value counts as one scalar.
const MAX_TRACKED: usize = 256;
const MAX_CHAINED: usize = 64;

pub(super) struct Demand<'a> {
    code: &'a Code<'a>,
    types: &'a Types<'a>,
    /// By id. A pointer to the invocation's own memory has those of what it points to, and a
    /// function those of its result.
    wanted: FxHashMap<u32, Vec<bool>>,
    has_grown: bool,
}

impl<'a> Demand<'a> {
    pub fn of(code: &'a Code<'a>, types: &'a Types<'a>) -> Self {
        let mut demand = Self {
            code,
            types,
            wanted: FxHashMap::default(),
            has_grown: false,
        };
        for _ in 0..MAX_ROUNDS {
            let is_start = |_: &Statement, next: &Statement| next.op() != Op::Function;
            for function in code.statements.chunk_by(is_start) {
                for statement in function.iter().rev().filter(|it| it.site.is_some()) {
                    demand.pass_back(statement, function[0].result());
                }
            }
            if !std::mem::take(&mut demand.has_grown) {
                break;
            }
        }
        demand
    }

    pub fn wants(&self, id: u32, scalar: usize) -> bool {
        let wanted = self.wanted.get(&id);
        wanted.is_some_and(|it| *it.get(scalar).unwrap_or(&it[0]))
    }

    pub fn wants_any(&self, id: u32) -> bool {
        self.wanted.contains_key(&id)
    }

    /// The id of the type, if it points to the invocation's own variables.
    fn local_pointee(&self, id: u32) -> Option<u32> {
        let (class, pointee) = self.types.pointer(self.types.id_of(id))?;
        matches!(class, StorageClass::Function | StorageClass::Private).then_some(pointee)
    }

    /// `None` for a value that is too large to be followed in parts.
    fn size(&self, id: u32) -> Option<usize> {
        let ty = self.local_pointee(id).unwrap_or(self.types.id_of(id));
        self.types.get(ty).size.filter(|it| *it <= MAX_TRACKED)
    }

    fn want(&mut self, id: u32, is_wanted: impl Fn(&Self, usize) -> bool) {
        let size = self.size(id).unwrap_or(1);
        for at in 0..size {
            if !self.wants(id, at) && is_wanted(self, at) {
                self.wanted.entry(id).or_insert_with(|| vec![false; size])[at] = true;
                self.has_grown = true;
            }
        }
    }

    fn want_all(&mut self, ids: &[u32]) {
        ids.iter().for_each(|id| self.want(*id, |_, _| true));
    }

    /// `part` is that range of `whole`, or with `None` any.
    fn want_in_whole(&mut self, whole: u32, part: u32, range: Option<Range<usize>>) {
        match range.filter(|_| self.size(whole).is_some()) {
            _ if !self.wants_any(part) => {}
            Some(range) => self.want(whole, |it, at| {
                range.contains(&at) && it.wants(part, at - range.start)
            }),
            None => self.want_all(&[whole]),
        }
    }

    /// `part` goes into `whole` from that scalar on, or with `None` anywhere.
    fn want_as_part(&mut self, part: u32, whole: u32, start: Option<usize>) {
        match start.filter(|_| self.size(whole).is_some()) {
            _ if !self.wants_any(whole) => {}
            Some(start) => self.want(part, |it, at| it.wants(whole, start + at)),
            None => self.want_all(&[part]),
        }
    }

    /// The scalars of the pointee that constant indices lead to.
    fn range_in(&self, base: u32, indices: &[u32]) -> Option<Range<usize>> {
        let constant = |id: &u32| Some(self.code.module.constant(*id)? as u64);
        let path: Option<Vec<u64>> = indices.iter().map(constant).collect();
        self.types.get(self.local_pointee(base)?).range_of(path?)
    }

    /// The variable that a local pointer leads into, and the first scalar there.
    fn variable_of(&self, mut pointer: u32) -> Option<(u32, Option<usize>)> {
        let mut start = Some(0);
        self.local_pointee(pointer)?;
        for _ in 0..MAX_CHAINED {
            let made = self.code.module.definition(pointer)?;
            match made.op? {
                Op::Variable => return Some((pointer, start)),
                Op::AccessChain | Op::InBoundsAccessChain => pointer = made.arg(0),
                _ => break,
            }
            let range = self.range_in(pointer, made.args_from(1));
            start = start.zip(range).map(|(start, range)| start + range.start);
        }
        None
    }

    fn pass_back(&mut self, it: &Statement, function: u32) {
        let (result, first, inst) = (it.result(), it.inst.arg(0), it.inst);
        let is_local = self.local_pointee(first).is_some();
        match it.op() {
            Op::Load if is_local => self.want_as_part(first, result, Some(0)),
            Op::Store => match self.variable_of(first) {
                Some((variable, start)) => self.want_as_part(inst.arg(1), variable, start),
                None => self.want_all(&it.ids),
            },
            Op::AccessChain | Op::InBoundsAccessChain if is_local => {
                self.want_in_whole(first, result, self.range_in(first, inst.args_from(1)));
                self.want_all(inst.args_from(1));
            }
            Op::CompositeExtract => {
                let path = inst.args_from(1).iter().map(|it| u64::from(*it));
                self.want_in_whole(first, result, self.types.of(first).range_of(path));
            }
            Op::CompositeConstruct => {
                let mut start = Some(0);
                for &part in &it.ids {
                    self.want_as_part(part, result, start);
                    start = start.zip(self.size(part)).map(|(start, size)| start + size);
                }
            }
            Op::CopyObject | Op::CopyLogical => self.want_as_part(first, result, Some(0)),
            Op::Phi => {
                for &value in it.ids.iter().step_by(2) {
                    self.want_as_part(value, result, Some(0));
                }
            }
            Op::FunctionCall => {
                self.want_as_part(first, result, Some(0));
                let parameters = self.code.parameters_of(first);
                for (&argument, &parameter) in inst.args_from(1).iter().zip(parameters) {
                    self.want_as_part(argument, parameter, Some(0));
                }
            }
            Op::ReturnValue => self.want_as_part(first, function, Some(0)),
            _ if self.wants_any(result) || self.has_effect(it) => self.want_all(&it.ids),
            _ => {}
        }
    }

    /// An access counts even if its result is not used, since a guard checks it.
    fn has_effect(&self, it: &Statement) -> bool {
        let is_pointer = |id: &u32| self.types.pointer(self.types.id_of(*id)).is_some();
        let result_type = self.code.module.definition(it.result_type());
        result_type.is_none_or(|it| it.is(Op::TypeVoid))
            || it.op() == Op::ReportIntersectionKHR
            || it.ids.iter().any(is_pointer)
    }
}
