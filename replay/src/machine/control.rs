//! Runs one statement after another, and keeps to the way that the log gives.

use crashtrace_dump::GuardFindingKind;
use crashtrace_shaderdb::Site;
use crashtrace_shaderdb::reader::debug_op;
use rspirv::spirv::Op;
use rustc_hash::FxHashMap;

use super::{Cell, Ending, Event, Replay, Trust, site};
use crate::code::Statement;

const MAX_DEPTH: usize = 256;

/// Where a call goes on, and what was running before it.
struct Caller {
    statement: usize,
    label: u32,
    call: u32,
}

#[derive(Default)]
struct Flow {
    label: u32,
    callers: Vec<Caller>,
    /// The same calls get the same index each time.
    known_calls: FxHashMap<(u32, Site), u32>,
}

impl Replay<'_> {
    /// Ends well at the finding.
    pub(super) fn run(&mut self) -> Result<(), Ending> {
        let (code, mut flow) = (self.code, Flow::default());
        // A loop is caught where it is about to repeat, which may be past its last logged word.
        let is_loop = self.finding.kind == GuardFindingKind::LoopLimit;
        loop {
            let it = code.statements.get(self.at).ok_or(Ending::Malformed)?;
            self.spend(1 + it.ids.len() / 4)?;
            if it.site == Some(site(self.recording.stop)) && self.is_at_finding() {
                return Ok(());
            }
            if it.site.is_some() {
                self.events.push(Event::Visit(self.at as u32, self.call));
            }
            match self.step(it, &mut flow) {
                Err(Ending::Strayed) if is_loop && self.log.is_used_up() => return Ok(()),
                next => self.at = next?,
            }
        }
    }

    /// Innermost first.
    pub(crate) fn call_sites(&self, call: u32) -> impl Iterator<Item = Site> {
        let outer = |it: &u32| Some(self.calls[*it as usize].0);
        let calls = std::iter::successors(Some(call), outer).take_while(|it| *it != 0);
        calls.map(|it| self.calls[it as usize].1)
    }

    /// Between two visits to an instruction lies a logged branch, or another call.
    fn is_at_finding(&self) -> bool {
        let calls = &self.finding.calls;
        self.log.is_used_up()
            && (calls.is_empty()
                || self
                    .call_sites(self.call)
                    .eq(calls.iter().copied().map(site)))
    }

    /// Gives the next statement.
    fn step(&mut self, it: &Statement, flow: &mut Flow) -> Result<usize, Ending> {
        use Op::*;
        let inst = it.inst;
        match it.op() {
            Label => flow.label = it.result(),
            Branch => return self.jump(inst.arg(0), flow),
            BranchConditional | Switch => {
                let target = self.choose(it)?;
                return self.jump(target, flow);
            }
            FunctionCall => return self.enter(it, flow),
            Return | ReturnValue => return self.leave(it, flow),
            _ if inst.ends_block() => return Err(Ending::Strayed),
            FunctionEnd => return Err(Ending::Malformed),
            Function | FunctionParameter | Phi | LoopMerge | SelectionMerge | Line | NoLine => {}
            Variable | UntypedVariableKHR => self.declare_variable(inst)?,
            Store => self.store(inst.arg(0), self.value(inst.arg(1))?.to_vec())?,
            CopyMemory => self.copy_memory(inst.arg(0), inst.arg(1))?,
            _ if inst.is_debug && inst.is_extended() => self.describe(it)?,
            _ if inst.result.is_none() => self.forget_pointees(it)?,
            _ => {
                let cells = self.result_of(it)?;
                self.define(it.result(), cells)?;
            }
        }
        Ok(self.at + 1)
    }

    fn result_of(&mut self, it: &Statement) -> Result<Vec<Cell>, Ending> {
        match it.op() {
            Op::Load => self.load(it),
            Op::Undef => self.blank(it.result_type(), Trust::Undefined),
            _ if it.is_access_chain() => self.access_chain(it),
            _ if it.operation.is_none() || self.log.parts_of(it).is_some() => {
                self.forget_pointees(it)?;
                self.supply(it)
            }
            // A conversion from a float that no log has is of no use to the shader.
            Op::Bitcast if self.scalar(it.inst.arg(0))?.scalar.is_float() => {
                let cells = self.compute(it)?.into_iter();
                Ok(cells.map(|it| it.at_best(Trust::Loose)).collect())
            }
            _ => self.compute(it),
        }
    }

    fn describe(&mut self, it: &Statement) -> Result<(), Ending> {
        if let Some((debug_op::VALUE, [_, value, _, indices @ ..])) =
            self.code.module.debug_info(it.inst)
            && let Ok(value) = self.value(*value)
        {
            self.spend(indices.len())?;
            let index = |id: &u32| self.scalar(*id).map_or(0, |it| it.bits);
            let indices = indices.iter().map(index).collect();
            // An optimiser describes what it has removed by an `OpUndef`.
            let shown = |it: &Cell| match (it.trust, it.node) {
                (Trust::Undefined, 0) => it.at_best(Trust::Unknown),
                _ => *it,
            };
            let value = value.iter().map(shown).collect();
            self.events
                .push(Event::Described(self.at as u32, value, indices));
        }
        Ok(())
    }

    /// Gives the label that the GPU went to.
    fn choose(&mut self, it: &Statement) -> Result<u32, Ending> {
        let own = self.scalar(it.inst.arg(0))?;
        let mut bits = own.bits;
        if self.log.parts_of(it).is_some() {
            bits = self.log.take(own.scalar, Trust::Exact)?.bits;
            // A compiler may log one way for such a condition, and take the other.
            self.is_in_doubt |= !own.has_value() || own.trust == Trust::Loose && own.bits != bits;
            if own.trust == Trust::Exact {
                self.compare(self.at, own, bits);
            }
            self.conditions.push((self.at as u32, own.node));
        }
        if it.op() == Op::BranchConditional {
            return Ok(it.inst.arg(if bits != 0 { 1 } else { 2 }));
        }
        let words = own.scalar.width().div_ceil(32) as usize;
        let is_taken = |case: &&[u32]| {
            let literal = u64::from(case[words - 1]) << (32 * (words - 1)) | u64::from(case[0]);
            Cell::new(own.scalar, literal, Trust::Exact).bits == bits
        };
        let mut cases = it.inst.args_from(2).chunks_exact(words + 1);
        Ok(cases
            .find(is_taken)
            .map_or(it.inst.arg(1), |case| case[words]))
    }

    /// A block's phis all take their values at once.
    fn jump(&mut self, label: u32, flow: &Flow) -> Result<usize, Ending> {
        let code = self.code;
        let start = *code.targets.get(&label).ok_or(Ending::Malformed)?;
        let leads = |it: &&Statement| it.op() == Op::Phi || it.site.is_none();
        let mut taken = Vec::new();
        for phi in code.statements[start + 1..].iter().take_while(leads) {
            self.spend(1 + phi.ids.len() / 4)?;
            if phi.op() == Op::Phi {
                let incoming = phi.ids.chunks_exact(2).find(|it| it[1] == flow.label);
                taken.push((
                    phi.result(),
                    self.value(incoming.ok_or(Ending::Malformed)?[0])?,
                ));
            }
        }
        for (id, value) in taken {
            self.define(id, value.to_vec())?;
        }
        Ok(start)
    }

    fn enter(&mut self, it: &Statement, flow: &mut Flow) -> Result<usize, Ending> {
        let (code, callee) = (self.code, it.inst.arg(0));
        let start = code
            .targets
            .get(&callee)
            .filter(|_| flow.callers.len() < MAX_DEPTH);
        let (start, site) = start.zip(it.site).ok_or(Ending::Malformed)?;
        flow.callers.push(Caller {
            statement: self.at,
            label: flow.label,
            call: self.call,
        });
        self.call = *flow
            .known_calls
            .entry((self.call, site))
            .or_insert_with(|| {
                self.calls.push((self.call, site));
                self.calls.len() as u32 - 1
            });
        self.events.push(Event::Enter);
        for (parameter, argument) in code.parameters_of(callee).iter().zip(it.inst.args_from(1)) {
            let mut cells = self.value(*argument)?.to_vec();
            cells[0] = self.rebased(cells[0], *parameter)?;
            self.define(*parameter, cells)?;
        }
        Ok(*start)
    }

    fn leave(&mut self, it: &Statement, flow: &mut Flow) -> Result<usize, Ending> {
        let caller = flow.callers.pop().ok_or(Ending::Strayed)?;
        (flow.label, self.call) = (caller.label, caller.call);
        // The rest of the caller's line runs before its next one.
        self.events
            .push(Event::Visit(caller.statement as u32, self.call));
        if it.op() == Op::ReturnValue {
            let result = self.code.statements[caller.statement].result();
            self.define(result, self.value(it.inst.arg(0))?.to_vec())?;
        }
        Ok(caller.statement + 1)
    }
}
