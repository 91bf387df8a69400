//! Counts each loop's iterations, and leaves it at the limit.

use crashtrace_dump::GuardAccess;
use rspirv::spirv::{LoopControl, Op};

use super::loop_exits::Loop;
use crate::code::Program;
use crate::root::problem;
use crate::runtime::{Rewriter, Subject, Verdict};

pub(crate) fn guard(r: &Rewriter<'_>, function: usize, it: &Loop) {
    let (b, program) = (r.b, r.program);
    let (zero, limit) = (b.constant(0), b.constant(r.options.loop_limit));
    let (count, ran_away) = (b.cell(b.uint), b.cell(b.bool));
    let entries = program.cfgs[function].predecessors[it.header].iter();
    for &entry in entries.filter(|entry| **entry != it.latch) {
        // A loop that has run away once gets no second budget, or nested ones would multiply.
        let start = || b.store(count, b.select(b.load(b.bool, ran_away), limit, zero));
        r.edits.before(program.end_of(function, entry), start);
    }

    drop_unroll_hint(r, function, it.header);

    let pos = program.end_of(function, it.latch);
    let subject = Subject {
        pos,
        site: it.site,
        access: GuardAccess::Unknown,
        size: 0,
        inputs: &exit_conditions(program, function, it),
    };
    let mut branch = program.at(pos).clone();
    let repeats_if = branch.arg(1) == program.functions[function].blocks[it.header].label;
    r.edits.instead(pos, || {
        let repeats = match (it.returns, repeats_if) {
            (true, _) => b.truth(true),
            (_, true) => branch.arg(0),
            (_, false) => b.not(branch.arg(0)),
        };
        let so_far = b.load(b.uint, count);
        b.store(count, b.plus(so_far, 1));
        let is_over = b.and(repeats, b.at_most(limit, so_far));
        b.when(is_over, || {
            b.store(ran_away, b.truth(true));
            let verdict = Verdict {
                problem: b.constant(problem::LOOP_LIMIT),
                details: [zero, zero, limit, zero],
                subject: zero,
            };
            r.report(&subject, verdict);
        });
        match (it.returns, repeats_if) {
            (true, _) => {}
            (_, true) => branch.set_arg(0, b.and(repeats, b.not(is_over))),
            (_, false) => branch.set_arg(0, b.or(branch.arg(0), is_over)),
        }
        b.push(branch);
    });
    if it.returns {
        return_once_set(r, function, it.header + 1, ran_away);
    }
}

/// Mesa would take the budget for the trip count, and unroll the loop until memory runs out.
fn drop_unroll_hint(r: &Rewriter<'_>, function: usize, header: usize) {
    let pos = r.program.end_of(function, header);
    let mut merge = r.program.at(pos).clone();
    if merge.op == Op::LoopMerge {
        merge.set_arg(2, merge.arg(2) & !LoopControl::UNROLL.bits());
        r.edits.instead(pos, || r.b.push(merge));
    }
}

fn return_once_set(r: &Rewriter<'_>, function: usize, block: usize, flag: u32) {
    let (b, ty) = (r.b, r.program.functions[function].result_type);
    r.edits.before(r.program.start_of(function, block), || {
        let rest = b.begin_if(b.load(b.bool, flag));
        match r.types.get(ty, Op::TypeVoid) {
            Some(_) => b.effect(Op::Return, &[]),
            None => b.effect(Op::ReturnValue, &[b.placeholder(r.types, ty)]),
        }
        b.begin(rest);
    });
}

fn exit_conditions(program: &Program<'_>, function: usize, it: &Loop) -> Vec<u32> {
    let (cfg, blocks) = (&program.cfgs[function], &program.functions[function].blocks);
    let cycle = cfg.cycle(it.header, it.latch);
    let is_outside = |label: &u32| cfg.block(*label).is_some_and(|it| !cycle.contains(&it));
    let mut exits: Vec<usize> = cycle.iter().copied().collect();
    exits.retain(|it| blocks[*it].successors().iter().any(is_outside));
    exits.sort_unstable();
    exits
        .iter()
        .map(|it| blocks[*it].terminator().arg(0))
        .collect()
}
