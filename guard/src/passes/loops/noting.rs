//! Keeps a note in the root for as long as a loop runs past its limit. The loop itself is as it was.

use rspirv::spirv::{LoopControl, Op};

use super::meter::Meter;
use super::nests::Nest;
use crate::runtime::{Note, Rewriter};

/// An invocation that found the place taken tries again after this part of the limit.
const TRIES_PER_LIMIT: u32 = 4;

pub(super) fn guard(r: &Rewriter<'_>, nest: &Nest) {
    let note = note_past_limit(r, nest);
    // SwiftShader drops the last test of a loop that it unrolls, with all that stands before it.
    let declaration = nest.block(r.program, nest.shape.header).loop_merge();
    let has_hint = declaration.is_some_and(|it| it.arg(2) & LoopControl::UNROLL.bits() != 0);
    let may_be_unrolled = r.options.for_swiftshader && has_hint;
    let merge = nest.block(r.program, nest.shape.merge).label;
    let is_dropped = |block: &usize| {
        may_be_unrolled && nest.block(r.program, *block).successors().contains(&merge)
    };
    // Before the branch: an invocation that has taken it waits there for the rest of its subgroup,
    // of which one may never come.
    for block in nest.exits(r.program).filter(|it| !is_dropped(it)) {
        let pos = r.program.end_of(nest.function, block);
        r.edits
            .before(pos, || r.withdraw(note, leaves(r, nest, block)));
    }
    for (pos, _) in nest.code(r.program).filter(|it| it.1.may_end_invocation()) {
        r.edits.before(pos, || r.withdraw(note, None));
    }
    // Older lavapipe leaves a loop by none of its exits once its budget is used up.
    if r.options.avoid_loops || may_be_unrolled {
        withdraw_afterwards(r, nest, note);
    }
}

fn note_past_limit(r: &Rewriter<'_>, nest: &Nest) -> Note {
    let (b, limit) = (r.b, r.options.loop_limit);
    let (meter, next_try) = (Meter::new(b, nest), b.cell(b.uint));
    for entry in nest.entries(r.program) {
        r.edits.before(entry, || {
            meter.start();
            b.store(next_try, b.constant(limit));
        });
    }
    let subject = nest.subject(r.program);
    r.edits.before(subject.pos, || {
        let so_far = meter.tick();
        let is_due = b.at_most(b.load(b.uint, next_try), so_far);
        let leaves = leaves(r, nest, nest.shape.latch);
        b.when(leaves.map_or(is_due, |it| b.and(is_due, b.not(it))), || {
            b.store(next_try, b.plus(so_far, limit.div_ceil(TRIES_PER_LIMIT)));
            r.try_to_note(&subject, nest.depth)
        })
    })
}

/// Whether the block is about to branch out of the loop; `None` if it never does.
fn leaves(r: &Rewriter<'_>, nest: &Nest, block: usize) -> Option<u32> {
    let (b, branch) = (r.b, nest.block(r.program, block).terminator());
    let is_exit = |at| nest.is_left_at(r.program, branch.arg(at));
    match branch.op {
        Op::BranchConditional if is_exit(1) => Some(branch.arg(0)),
        Op::BranchConditional if is_exit(2) => Some(b.not(branch.arg(0))),
        Op::Switch => {
            let selector = branch.arg(0);
            let (low, high) = b.bits(r.types, selector, r.program.type_of(selector));
            let matches = |case: &[u32]| {
                let low = b.is(low, case[0]);
                high.map_or(low, |high| b.and(low, b.is(high, case[1])))
            };
            let words = 1 + usize::from(high.is_some());
            let cases = branch.args_from(2).chunks_exact(words + 1);
            let unlike_default =
                cases.filter(|case| nest.is_left_at(r.program, case[words]) != is_exit(1));
            let is_unlike = unlike_default.map(matches).reduce(|x, y| b.or(x, y))?;
            Some(if is_exit(1) {
                b.not(is_unlike)
            } else {
                is_unlike
            })
        }
        _ => None,
    }
}

fn withdraw_afterwards(r: &Rewriter<'_>, nest: &Nest, note: Note) {
    let (program, merge) = (r.program, nest.shape.merge);
    // Nothing may stand in a loop's header, so there it goes into the block that follows.
    let is_header = nest.block(program, merge).loop_merge().is_some();
    let blocks = program.functions[nest.function].blocks.len();
    let block = (merge + usize::from(is_header)).min(blocks - 1);
    let mut places = vec![program.start_of(nest.function, block)];
    if !program.cfgs[nest.function].is_reachable(merge) {
        let returns = program.code_of(0).filter(|it| it.1.op == Op::Return);
        places.extend(returns.map(|it| it.0));
    }
    for pos in places {
        r.edits.before(pos, || r.withdraw(note, None));
    }
}
