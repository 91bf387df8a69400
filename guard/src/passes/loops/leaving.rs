//! Leaves a loop at the limit, and records a finding.

use rspirv::spirv::{LoopControl, Op, Scope};

use super::meter::Meter;
use super::nests::Nest;
use super::tally::Tally;
use crate::code::{Inst, Program};
use crate::emit::Shared;
use crate::root::problem;
use crate::runtime::{Rewriter, Verdict};

struct Guarded<'a> {
    nest: &'a Nest,
    /// The cell that says whether it has been left in this invocation. It then gets no second
    /// budget, or nested ones would multiply.
    ran_away: u32,
    /// Its invocations must all leave it in the same iteration.
    is_collective: bool,
    barriers_per_iteration: u32,
}

pub(super) fn guard(r: &Rewriter<'_>, nests: &[Nest]) {
    let collective = Tally::new(r.program, is_collective);
    let barriers = Tally::new(r.program, is_workgroup_barrier);
    let guarded = |nest| Guarded {
        nest,
        ran_away: r.b.cell(r.b.bool),
        is_collective: collective.of(Nest::body(nest, r.program)) > 0,
        barriers_per_iteration: barriers.of(Nest::body(nest, r.program)),
    };
    let all: Vec<_> = nests.iter().map(guarded).collect();
    for it in &all {
        drop_unroll_hint(r, it.nest);
        match it.is_collective && !it.nest.inner.is_empty() {
            true => leave_together(r, it, &all),
            false => leave_alone(r, it),
        }
        if it.nest.shape.returns {
            return_once_set(r, it.nest, it.ran_away);
        }
    }
    count_barriers(r);
}

fn leave_alone(r: &Rewriter<'_>, it: &Guarded<'_>) {
    let (b, meter) = (r.b, Meter::new(r.b, it.nest));
    let budget = budget(r, it, || meter.start());
    leave_if(r, it.nest, |repeats| {
        let so_far = meter.tick();
        let is_over = b.and(repeats, b.at_most(b.load(b.uint, budget), so_far));
        b.when(is_over, || {
            // The loops around it are not to blame for what it ran away with.
            let is_known = b.load(b.bool, it.ran_away);
            meter.refund(b.plus(b.select(is_known, b.constant(0), so_far), 1));
            b.store(it.ran_away, b.truth(true));
            b.when(b.not(is_known), || report(r, it.nest));
        });
        is_over
    });
}

/// The nest's total may differ between invocations, so it only ends the inner loops that each can
/// leave alone. The loop itself is left by what all count alike: its own iterations, and barriers.
fn leave_together(r: &Rewriter<'_>, it: &Guarded<'_>, all: &[Guarded<'_>]) {
    let (b, limit) = (r.b, r.options.loop_limit);
    let (total, own) = (Meter::new(b, it.nest), Meter::apart(b));
    let barriers = b.once(Shared::BarrierClock, || b.cell(b.uint));
    let barriers_at_entry = b.cell(b.uint);
    let budget = budget(r, it, || {
        total.start();
        own.start();
        b.store(barriers_at_entry, b.load(b.uint, barriers));
    });
    leave_if(r, it.nest, |repeats| {
        let passed = b.sub(b.load(b.uint, barriers), b.load(b.uint, barriers_at_entry));
        let most = limit
            .saturating_add(1)
            .saturating_mul(it.barriers_per_iteration);
        let is_spent = b.at_most(b.load(b.uint, budget), own.tick());
        let is_over = b.and(repeats, b.or(is_spent, b.less(b.constant(most), passed)));
        let is_long = b.and(repeats, b.at_most(b.constant(limit), total.tick()));
        b.when(b.or(is_over, is_long), || {
            let inner = it.nest.inner.iter().map(|inner| &all[*inner]);
            for inner in inner.filter(|inner| !inner.is_collective) {
                b.store(inner.ran_away, b.truth(true));
            }
            b.store(it.ran_away, b.or(b.load(b.bool, it.ran_away), is_over));
            report(r, it.nest);
        });
        is_over
    });
}

/// The cell with how often the loop may repeat. `start` writes what else runs at each entry.
fn budget(r: &Rewriter<'_>, it: &Guarded<'_>, start: impl Fn()) -> u32 {
    let (b, cell) = (r.b, r.b.cell(r.b.uint));
    for entry in it.nest.entries(r.program) {
        r.edits.before(entry, || {
            let ran_away = b.load(b.bool, it.ran_away);
            b.store(cell, b.select_constant(ran_away, 0, r.options.loop_limit));
            start();
        });
    }
    cell
}

/// `is_over` is given whether the loop is about to repeat, and gives whether it must not.
fn leave_if(r: &Rewriter<'_>, nest: &Nest, is_over: impl FnOnce(u32) -> u32) {
    let (b, pos) = (r.b, nest.subject(r.program).pos);
    let mut branch = r.program.at(pos).clone();
    let condition = branch.arg(0);
    let is_over = |repeats| {
        let is_over = is_over(repeats);
        r.log.get().inspect(|log| log.cut_if(b, is_over));
        is_over
    };
    r.edits.instead(pos, || {
        if nest.shape.returns {
            is_over(b.truth(true));
        } else if branch.arg(1) == nest.block(r.program, nest.shape.header).label {
            branch.set_arg(0, b.and(condition, b.not(is_over(condition))));
        } else {
            branch.set_arg(0, b.or(condition, is_over(b.not(condition))));
        }
        b.push(branch);
    });
}

fn report(r: &Rewriter<'_>, nest: &Nest) {
    let (zero, limit) = (r.b.constant(0), r.b.constant(r.options.loop_limit));
    let verdict = Verdict {
        problem: r.b.constant(problem::LOOP_LIMIT),
        details: [zero, zero, limit, zero],
        subject: zero,
    };
    r.report(&nest.subject(r.program), verdict);
}

/// Mesa would take the budget for the trip count, and unroll the loop until memory runs out.
fn drop_unroll_hint(r: &Rewriter<'_>, nest: &Nest) {
    let pos = r.program.end_of(nest.function, nest.shape.header);
    let mut merge = r.program.at(pos).clone();
    if merge.op == Op::LoopMerge {
        merge.set_arg(2, merge.arg(2) & !LoopControl::UNROLL.bits());
        r.edits.instead(pos, || r.b.push(merge));
    }
}

fn return_once_set(r: &Rewriter<'_>, nest: &Nest, flag: u32) {
    let (b, ty) = (r.b, r.program.functions[nest.function].result_type);
    let body = r.program.start_of(nest.function, nest.shape.header + 1);
    r.edits.before(body, || {
        let rest = b.begin_if(b.load(b.bool, flag));
        match r.types.get(ty, Op::TypeVoid) {
            Some(_) => b.effect(Op::Return, &[]),
            None => b.effect(Op::ReturnValue, &[b.placeholder(r.types, ty)]),
        }
        b.begin(rest);
    });
}

fn is_collective(_: &Program<'_>, inst: &Inst) -> bool {
    inst.op == Op::ControlBarrier || inst.name().starts_with("CooperativeMatrix")
}

fn is_workgroup_barrier(program: &Program<'_>, inst: &Inst) -> bool {
    inst.op == Op::ControlBarrier
        && program.module.constant(inst.arg(0)) == Some(Scope::Workgroup as i64)
}

fn count_barriers(r: &Rewriter<'_>) {
    let (b, program) = (r.b, r.program);
    let Some(clock) = b.made(&Shared::BarrierClock) else {
        return;
    };
    for (pos, _) in program
        .code()
        .filter(|it| is_workgroup_barrier(program, it.1))
    {
        r.edits
            .after(pos, || b.store(clock, b.plus(b.load(b.uint, clock), 1)));
    }
}
