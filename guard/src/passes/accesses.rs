//! Finds the instructions that touch memory or use a descriptor, and guards each.

use crashtrace_dump::{GuardAccess, ShaderStage};
use rspirv::spirv::{Op, StorageClass};

use super::handles::Handle;
use super::indices::Indexed;
use super::pointers::Pointers;
use crate::code::{Inst, Pos};
use crate::emit::Shared;
use crate::runtime::{Rewriter, Subject, Verdict};

/// What one operand needs.
enum Target {
    Address,
    Indexed(Indexed),
    Handles(Vec<Handle>),
}

struct Operand {
    at: usize,
    access: GuardAccess,
    target: Target,
}

struct Pass<'a> {
    r: &'a Rewriter<'a>,
    pointers: Option<Pointers<'a>>,
    paths: &'a [u32],
    unfed_parameters: Vec<u32>,
}

pub(crate) fn guard<'a>(r: &'a Rewriter<'a>, paths: &'a [u32]) {
    let mut pass = Pass {
        r,
        pointers: None,
        paths,
        unfed_parameters: Vec::new(),
    };
    for (pos, inst) in r.program.code().filter(|(_, it)| it.site.is_some()) {
        let operands = operands(r, inst);
        if !operands.is_empty() && r.can_skip(inst) {
            r.edits.instead(pos, || pass.guard(pos, inst, &operands));
        }
    }
    r.feed_parameters(pass.unfed_parameters);
    guard_ray_queries(r);
}

/// The operands through which an instruction reaches memory. Cooperative matrix instructions are
/// left alone, since a whole subgroup has to run them together.
fn accessed(inst: &Inst) -> &'static [(usize, GuardAccess)] {
    use GuardAccess::*;
    match inst.op {
        Op::Load | Op::AtomicLoad | Op::ArrayLength => &[(0, Read)],
        Op::TraceRayKHR | Op::TraceNV | Op::TraceRayMotionNV => &[(0, Read)],
        Op::Store | Op::AtomicStore | Op::ImageWrite => &[(0, Write)],
        Op::CopyMemory => &[(1, Read), (0, Write)],
        Op::RayQueryInitializeKHR => &[(1, Read)],
        Op::Image | Op::ImageTexelPointer | Op::ImageSparseTexelsResident => &[],
        _ if inst.name().starts_with("Atomic") => &[(0, Atomic)],
        _ if inst.name().starts_with("Image") => &[(0, Read)],
        _ => &[],
    }
}

fn operands(r: &Rewriter<'_>, inst: &Inst) -> Vec<Operand> {
    let operand = |&(at, access): &(usize, GuardAccess)| {
        let id = inst.arg(at);
        let is_access = inst.op != Op::ArrayLength;
        let target = match r.program.class_of(id) {
            Some(StorageClass::PhysicalStorageBuffer) => is_access.then_some(Target::Address)?,
            None | Some(StorageClass::Image) => {
                Target::Handles(Some(r.handles(id)).filter(|it| !it.is_empty())?)
            }
            Some(_) => Target::Indexed(Indexed::of(r, id, is_access)?),
        };
        Some(Operand { at, access, target })
    };
    accessed(inst).iter().filter_map(operand).collect()
}

impl Pass<'_> {
    /// An access that is plainly sound passes one branch, and only any other all that a check takes.
    fn guard(&mut self, pos: Pos, inst: &Inst, operands: &[Operand]) {
        let (r, b) = (self.r, self.r.b);
        let has_phi = inst.id == 0 || r.types.has_null(inst.ty) && !r.must_run(inst);
        let is_sound = match operands.first().map(|it| &it.target) {
            Some(Target::Indexed(indexed)) if has_phi && operands.len() == 1 => {
                indexed.is_plainly_sound(r)
            }
            _ => None,
        };
        let Some(is_sound) = is_sound else {
            return self.check_and_run(pos, inst, operands);
        };
        let checked = || {
            let copy = b.copy(inst);
            self.check_and_run(pos, &copy, operands);
            copy.id
        };
        let value = b.choose(is_sound, inst.ty, || r.run(inst, None), checked);
        if inst.id != 0 {
            b.push(Inst::new(Op::CopyObject, inst.ty, inst.id, &[value]));
        }
    }

    fn check_and_run(&mut self, pos: Pos, inst: &Inst, operands: &[Operand]) {
        let (r, b) = (self.r, self.r.b);
        let checks = operands.iter().filter_map(|it| self.check(pos, inst, it));
        let allowed = checks.reduce(|first, second| b.and(first, second));
        let Some(allowed) = allowed else {
            return b.push(inst.clone());
        };
        let handles = operands.iter().find_map(|it| match &it.target {
            Target::Handles(handles) => Some((it.at, handles)),
            _ => None,
        });
        if inst.op == Op::RayQueryInitializeKHR {
            let is_broken = b.once(Shared::BrokenRayQuery, || b.cell(b.bool));
            b.store(is_broken, b.or(b.load(b.bool, is_broken), b.not(allowed)));
        }
        let mut inst = inst.clone();
        let is_load = |it: &&Operand| {
            it.access == GuardAccess::Read && !matches!(it.target, Target::Handles(_))
        };
        let must_run = r.must_run(&inst);
        if let Some(load) = operands.iter().find(is_load)
            && (must_run || r.options.runs_untaken_branches)
        {
            inst.set_arg(load.at, r.defused(allowed, inst.arg(load.at)));
            if must_run {
                return b.push(inst);
            }
        }
        let inst = &inst;
        let splits_quads = r.options.stage == ShaderStage::Fragment
            && handles.is_some_and(|(_, all)| all.iter().any(|it| r.may_diverge(*it)));
        match splits_quads.then(|| r.at_level_zero(inst)).flatten() {
            Some(explicit) => r.sample_if(allowed, inst, &explicit),
            None => r.only_if(allowed, inst, || r.run(inst, handles.map(|it| it.0))),
        }
    }

    /// Gives whether this operand allows the access.
    fn check(&mut self, pos: Pos, inst: &Inst, operand: &Operand) -> Option<u32> {
        let (r, id) = (self.r, inst.arg(operand.at));
        let subject = |size, inputs| Subject {
            pos,
            site: inst.site.unwrap_or_default(),
            access: operand.access,
            size,
            inputs,
        };
        // Indices first, the last of them foremost: they are what a reader wants to see.
        let indices = r.program.chain(id).indices;
        let inputs: Vec<u32> = indices.into_iter().rev().chain([id]).collect();
        match &operand.target {
            Target::Address => {
                let value = if inst.op == Op::Store {
                    r.program.type_of(inst.arg(1))
                } else {
                    inst.ty
                };
                let ty = r.types.pointee(r.program.type_of(id)).unwrap_or(value);
                let pointers = self
                    .pointers
                    .get_or_insert_with(|| Pointers::new(r, self.paths));
                let size = match operand.access {
                    GuardAccess::Read => r.types.needed_size(ty),
                    _ => r.types.size(ty),
                };
                Some(pointers.check(&subject(size, &inputs), id))
            }
            Target::Indexed(indexed) => {
                let verdict = Verdict::first(r.b, &indexed.verdicts(r))?;
                Some(r.enforce(&subject(indexed.size(r), &inputs), verdict))
            }
            Target::Handles(handles) => {
                let verdict = r.handle_verdict(handles, &mut self.unfed_parameters)?;
                Some(r.enforce(&subject(0, &inputs), verdict))
            }
        }
    }
}

/// A query that was never initialised must not be used, so after one skip none is.
fn guard_ray_queries(r: &Rewriter<'_>) {
    let Some(is_broken) = r.b.made(&Shared::BrokenRayQuery) else {
        return;
    };
    let uses_query =
        |it: &Inst| it.op != Op::RayQueryInitializeKHR && it.name().starts_with("RayQuery");
    for (pos, inst) in r
        .program
        .code()
        .filter(|(_, it)| uses_query(it) && r.can_skip(it))
    {
        r.edits.instead(pos, || {
            let allowed = r.b.not(r.b.load(r.b.bool, is_broken));
            r.only_if(allowed, inst, || r.run(inst, None));
        });
    }
}
