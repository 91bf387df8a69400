//! Records a finding when an invocation has run the instructions of the `break` setting's line.

use crashtrace_dump::GuardAccess;
use crashtrace_replay::site;
use rspirv::spirv::Op;

use crate::code::{Inst, Pos};
use crate::root::problem;
use crate::runtime::{Rewriter, Subject, Verdict};

pub(crate) fn guard(r: &Rewriter<'_>) {
    // A line may be spread over several blocks, and the first to be reached stands for all.
    let claim = r.checks.borrow().list.len() as u32;
    for (index, function) in r.program.functions.iter().enumerate() {
        // The jump into a do-while loop may have the line of its condition.
        let does_work =
            |it: &Inst| is_on_line(r, it) && !matches!(it.op, Op::Branch | Op::LoopMerge);
        let skips_jumps = r.program.code_of(index).any(|it| does_work(it.1));
        let blocks = 0..function.blocks.len();
        let has_room = |it: &usize| function.blocks[*it].loop_merge().is_none();
        let blocks = blocks.filter(|it| r.program.cfgs[index].is_reachable(*it));
        for block in blocks.filter(has_room) {
            guard_block(r, index, block, claim, skips_jumps);
        }
    }
}

fn is_on_line(r: &Rewriter<'_>, inst: &Inst) -> bool {
    (inst.site).is_some_and(|it| r.options.breaks.binary_search(&site(it)).is_ok())
}

fn guard_block(
    r: &Rewriter<'_>,
    function: usize,
    block: usize,
    claim: u32,
    skips_jumps: bool,
) -> Option<()> {
    let is_on_line = |inst: &Inst| is_on_line(r, inst) && !(skips_jumps && inst.op == Op::Branch);
    let code = r.program.code_of_block(function, block);
    let code = code.filter(|(_, it)| it.site.is_some() && it.op != Op::Phi);
    let code = Vec::from_iter(code.skip_while(|(_, it)| !is_on_line(it)));
    let end = r.program.end_of(function, block);
    let has_run =
        |(pos, it): &&(Pos, &Inst)| is_on_line(it) && *pos < end && !it.may_end_invocation();
    let (run, rest) = code.split_at(code.iter().take_while(has_run).count());
    let (stop_at, stop) = rest.first()?;
    let result = |(_, it): &(Pos, &Inst)| if it.op == Op::Store { it.arg(1) } else { it.id };
    let subject = Subject {
        pos: end.min(*stop_at),
        site: run.last().unwrap_or(&code[0]).1.site?,
        access: GuardAccess::Unknown,
        size: 0,
        inputs: &Vec::from_iter(run.iter().rev().map(result)),
    };
    let (b, zero) = (r.b, r.b.constant(0));
    let verdict = Verdict {
        problem: b.constant(problem::BREAKPOINT),
        details: [zero; 4],
        subject: zero,
    };
    let stop = stop.site?;
    r.edits.before(subject.pos, || {
        let report = || r.report_break(&subject, verdict, stop, claim);
        match r.is_chosen() {
            Some(is_chosen) => b.when(is_chosen, report),
            None => report(),
        }
    });
    Some(())
}
