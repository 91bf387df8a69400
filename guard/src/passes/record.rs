//! Adds to the log what the replay's plan asks for.
//!
//! Values wait until a few have gathered or ways meet, so that they share one test for room.

use crashtrace_replay::{Logged, Part, Plan, site};
use rspirv::spirv::Op;

use crate::code::{Inst, Pos, Scalar};
use crate::host::logs::MAX_CONSTANT_WORDS;
use crate::runtime::{Log, Rewriter};

/// That many words wait no longer, since each takes a register.
const ENOUGH: u32 = 8;

#[derive(Clone, Copy)]
enum Waiting<'a> {
    /// One scalar of a result.
    Part(&'a Inst, &'a Part),
    /// With its type.
    Condition(u32, u32),
}

impl Waiting<'_> {
    fn scalar_type(&self) -> u32 {
        match *self {
            Self::Part(_, part) => part.ty,
            Self::Condition(_, ty) => ty,
        }
    }
}

/// Gives the log, and the function that has to run before the invocation ends.
pub(crate) fn record(r: &Rewriter<'_>, mut plan: Plan, pages: u64) -> (Log, u32) {
    // Nothing may be done with one of these but to load, store and convert it whole.
    plan.sites.retain(|_, logged| match logged {
        Logged::Result(parts) => !parts
            .iter()
            .any(|it| it.path.len() > 1 && r.types.is_storage_only(it.ty)),
        Logged::Branch => true,
    });
    let mut log = r.new_log(pages);
    for (index, function) in r.program.functions.iter().enumerate() {
        let blocks = 0..function.blocks.len();
        let mut left = vec![Vec::new(); blocks.len()];
        for block in blocks.filter(|it| r.program.cfgs[index].is_reachable(*it)) {
            let waiting = match r.program.cfgs[index].predecessors[block][..] {
                [only] => left[only].clone(),
                _ => Vec::new(),
            };
            left[block] = record_block(r, &plan, &mut log, (index, block), waiting);
        }
    }
    let mut room = MAX_CONSTANT_WORDS as u32;
    let sized = |&(number, id): &(u32, u32)| {
        r.types.scalar(r.program.type_of(id))?;
        let size = words_of(r, r.program.type_of(id));
        room = room.checked_sub(size)?;
        Some((id, (number, size)))
    };
    let (ids, constants): (Vec<u32>, _) = plan.constants.iter().map_while(sized).unzip();
    let words = || {
        Vec::from_iter(
            ids.iter()
                .flat_map(|id| bits(r, *id, r.program.type_of(*id))),
        )
    };
    let hand_over = r.hand_over_function(&log, words);
    let mut checks = r.checks.borrow_mut();
    (checks.logged, checks.constants) = (plan.listed(), constants);
    (log, hand_over)
}

/// `waiting` is what the block before has left. Gives what this one leaves to each of its successors.
fn record_block<'a>(
    r: &'a Rewriter<'a>,
    plan: &'a Plan,
    log: &mut Log,
    (function, block): (usize, usize),
    mut waiting: Vec<Waiting<'a>>,
) -> Vec<Waiting<'a>> {
    let logged = |inst: &Inst| plan.sites.get(&site(inst.site?));
    let count = |waiting: &[Waiting]| {
        waiting
            .iter()
            .map(|it| words_of(r, it.scalar_type()))
            .sum::<u32>()
    };
    let end = r.program.end_of(function, block);
    for (pos, inst) in r.program.code_of_block(function, block).take(end.inst) {
        if count(&waiting) >= ENOUGH || inst.op == Op::FunctionCall || inst.may_end_invocation() {
            append(r, log, pos, &std::mem::take(&mut waiting));
        }
        log.waiting
            .extend((!waiting.is_empty()).then(|| (pos, count(&waiting))));
        if let Some(Logged::Result(parts)) = logged(inst) {
            waiting.extend(parts.iter().map(|part| Waiting::Part(inst, part)));
        }
    }
    let (cfg, own) = (
        &r.program.cfgs[function],
        &r.program.functions[function].blocks[block],
    );
    let before_branch = count(&waiting);
    if let Some(Logged::Branch) = logged(own.terminator()) {
        let condition = own.terminator().arg(0);
        waiting.push(Waiting::Condition(condition, r.program.type_of(condition)));
    }
    let follows_only_this = |label: &u32| {
        cfg.block(*label)
            .is_some_and(|it| it > block && cfg.predecessors[it].len() == 1)
    };
    let successors = own.successors();
    if count(&waiting) < ENOUGH
        && (1..=2).contains(&successors.len())
        && successors.iter().all(follows_only_this)
    {
        log.waiting.insert(end, before_branch);
        return waiting;
    }
    log.ahead.insert(end, count(&waiting) - before_branch);
    append(r, log, end, &waiting);
    Vec::new()
}

fn append(r: &Rewriter<'_>, log: &Log, pos: Pos, waiting: &[Waiting]) {
    let words = |it: &Waiting| match *it {
        Waiting::Part(inst, part) => bits_of_part(r, inst, part),
        Waiting::Condition(id, ty) => bits(r, id, ty),
    };
    if !waiting.is_empty() {
        r.edits.before(pos, || {
            log.append(r.b, &Vec::from_iter(waiting.iter().flat_map(words)))
        });
    }
}

fn bits_of_part(r: &Rewriter<'_>, inst: &Inst, part: &Part) -> Vec<u32> {
    let b = r.b;
    let extract = |ty, whole| {
        b.op(
            Op::CompositeExtract,
            ty,
            &[&[whole], &part.path[..]].concat(),
        )
    };
    match r.widened(inst.ty) {
        _ if part.path.is_empty() => bits(r, inst.id, part.ty),
        Some((wide, convert)) => {
            let ty = if convert == Op::FConvert {
                b.float()
            } else {
                b.uint
            };
            vec![b.cast(extract(ty, b.op(convert, wide, &[inst.id])), ty, b.uint)]
        }
        None => bits(r, extract(part.ty, inst.id), part.ty),
    }
}

fn bits(r: &Rewriter<'_>, value: u32, ty: u32) -> Vec<u32> {
    if r.types.is_device_pointer(ty) {
        return r.b.words::<2>(r.b.address_of(r.types, value, ty)).into();
    }
    let (low, high) = r.b.bits(r.types, value, ty);
    [low].into_iter().chain(high).collect()
}

fn words_of(r: &Rewriter<'_>, ty: u32) -> u32 {
    let is_wide = matches!(
        r.types.scalar(ty),
        Some(Scalar::Int { width: 64, .. } | Scalar::Float { width: 64 })
    );
    1 + u32::from(is_wide || r.types.is_device_pointer(ty))
}
