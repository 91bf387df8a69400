//! Adds to the log what the replay's plan asks for.
//!
//! Values wait until a block ends or a few have gathered, so that they share one test for room.

use crashtrace_replay::{Logged, Part, Plan};
use crashtrace_shaderdb::Site;
use rspirv::spirv::Op;

use crate::code::{Inst, Pos, Scalar};
use crate::host::logs::{BATCH, MAX_CONSTANT_WORDS};
use crate::runtime::{Log, Rewriter};

/// A value, and one scalar of it.
type Waiting<'a> = (&'a Inst, &'a Part);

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
        for block in blocks.filter(|it| r.program.cfgs[index].is_reachable(*it)) {
            record_block(r, &plan, &mut log, index, block);
        }
    }
    let mut room = MAX_CONSTANT_WORDS as u32;
    let sized = |&(number, id): &(u32, u32)| {
        r.types.scalar(r.program.type_of(id))?;
        let size = words_of(r, r.program.type_of(id));
        room = room.checked_sub(size)?;
        Some((id, (number, size)))
    };
    let (ids, constants): (Vec<u32>, _) = plan.constants.iter().filter_map(sized).unzip();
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

fn record_block(r: &Rewriter<'_>, plan: &Plan, log: &mut Log, function: usize, block: usize) {
    let logged = |inst: &Inst| {
        let site = inst.site?;
        plan.sites.get(&Site {
            function: site.function,
            instruction: site.instruction,
        })
    };
    let end = r.program.end_of(function, block);
    let (mut waiting, mut count) = (Vec::new(), 0);
    for (pos, inst) in r.program.code_of_block(function, block).take(end.inst) {
        if count as usize >= BATCH || inst.op == Op::FunctionCall || inst.may_end_invocation() {
            append(r, log, pos, &std::mem::take(&mut waiting), None);
            count = 0;
        }
        log.waiting.extend((count > 0).then_some((pos, count)));
        if let Some(Logged::Result(parts)) = logged(inst) {
            waiting.extend(parts.iter().map(|part| (inst, part)));
            count += parts.iter().map(|it| words_of(r, it.ty)).sum::<u32>();
        }
    }
    let branch = r.program.functions[function].blocks[block].terminator();
    let condition = matches!(logged(branch), Some(Logged::Branch)).then(|| branch.arg(0));
    log.ahead
        .extend(condition.map(|it| (end, words_of(r, r.program.type_of(it)))));
    append(r, log, end, &waiting, condition);
}

fn append(r: &Rewriter<'_>, log: &Log, pos: Pos, waiting: &[Waiting], condition: Option<u32>) {
    if waiting.is_empty() && condition.is_none() {
        return;
    }
    r.edits.before(pos, || {
        let mut words = Vec::from_iter(
            waiting
                .iter()
                .flat_map(|(inst, part)| bits_of_part(r, inst, part)),
        );
        words.extend(
            condition
                .into_iter()
                .flat_map(|it| bits(r, it, r.program.type_of(it))),
        );
        log.append(r.b, &words);
    });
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
