//! Numbers the ways to reach each function, so that one word tells the whole call stack.
//!
//! A call adds a constant to that word. Shaders do not recurse and drivers inline them, after which
//! the word is a constant at every check and costs nothing.

use crate::Refusal;
use crate::checks::Call;
use crate::code::Program;
use crate::runtime::Rewriter;

/// How many ways there are to reach each function. It saturates.
pub(crate) fn count_paths(program: &Program<'_>) -> Result<Vec<u32>, Refusal> {
    let functions = 0..program.functions.len();
    let mut waiting: Vec<_> = functions.map(|it| program.calls_of(it).len()).collect();
    let mut ready: Vec<_> = (0..waiting.len()).filter(|it| waiting[*it] == 0).collect();
    let mut paths: Vec<u32> = waiting.iter().map(|calls| (*calls == 0).into()).collect();
    while let Some(caller) = ready.pop() {
        for callee in program
            .code_of(caller)
            .filter_map(|(_, it)| program.callee(it))
        {
            paths[callee] = paths[callee].saturating_add(paths[caller]);
            waiting[callee] -= 1;
            ready.extend((waiting[callee] == 0).then_some(callee));
        }
    }
    match waiting.iter().all(|calls| *calls == 0) {
        true => Ok(paths),
        false => Err(Refusal::Invalid("a function calls itself")),
    }
}

pub(crate) fn track(r: &Rewriter<'_>, paths: &[u32]) {
    // With too many to number, no stack is better than a wrong one.
    if paths.contains(&u32::MAX) {
        return;
    }
    let (b, program) = (r.b, r.program);
    for (index, callee) in program.functions.iter().enumerate() {
        let mut first = 0;
        for &pos in program.calls_of(index) {
            let count = paths[pos.function];
            let call = program.at(pos).site.map(|site| Call {
                site,
                callee: callee.index,
                first,
                count,
            });
            r.checks.borrow_mut().calls.extend(call);
            if first != 0 {
                let outer = r.edits.before(pos, || {
                    let outer = b.load(b.uint, r.call_path());
                    b.store(r.call_path(), b.plus(outer, first));
                    outer
                });
                r.edits.after(pos, || b.store(r.call_path(), outer));
            }
            first += count;
        }
    }
}
