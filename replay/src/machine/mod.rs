//! The interpreter. It keeps what happened as events and nodes, and names nothing.

mod compare;
mod compute;
mod constants;
mod control;
mod log;
mod memory;
mod moves;
mod places;
mod value;

use crashtrace_dump::{CodeSite, GuardFinding, Recording};
use crashtrace_shaderdb::{EntryPoint, Module, Site};
use rspirv::spirv::Decoration;
use rustc_hash::FxHashMap;

use crate::code::{Code, Statement, Types};
pub(crate) use compare::Mismatch;
pub(crate) use places::{Base, Place};
pub(crate) use value::{Cell, Node, NodeKind, Trust, Value};

/// Instructions, operands and scalars in all. It bounds the time, and the memory to about 150 MB.
const BUDGET: usize = 1_500_000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Ending {
    /// It came to the finding, with the whole log used.
    Reached,
    /// The invocation read more than its log had room for.
    LogEnded,
    /// The log does not lead to the finding.
    Strayed,
    OverBudget,
    /// The module breaks a rule of SPIR-V.
    Malformed,
}

pub(crate) enum Event {
    /// A statement begins, with those calls on the stack.
    Visit(u32, u32),
    /// A function is entered, and its parameters are defined next.
    Enter,
    Defined(u32, Value),
    /// The statement is a `DebugValue`, with its value and its indices.
    Described(u32, Value, Vec<u64>),
    /// These have an index into the places.
    Changed(u32, Value),
    Read(u32, Value),
    Wrote(u32, Value),
}

/// One invocation, run as far as its log goes.
pub struct Replay<'m> {
    pub(crate) code: &'m Code<'m>,
    pub(crate) finding: &'m GuardFinding,
    pub(crate) recording: &'m Recording,
    pub(crate) types: Types<'m>,
    pub(crate) ending: Ending,
    pub(crate) events: Vec<Event>,
    /// The first of each of these three stands for none.
    pub(crate) nodes: Vec<Node>,
    pub(crate) places: Vec<Place>,
    /// Each call with the one that it was made in.
    pub(crate) calls: Vec<(u32, Site)>,
    pub(crate) values: FxHashMap<u32, Value>,
    /// The statement that is running, and the calls that led to it.
    pub(crate) at: usize,
    pub(crate) call: u32,
    /// Each branch's statement and the node of its condition, in order.
    pub(crate) conditions: Vec<(u32, u32)>,
    /// The earliest exact value that the GPU has otherwise.
    pub(crate) mismatch: Option<Mismatch>,
    /// The first place where the two differ, or cannot be compared, for a reason that is no one's fault.
    pub(crate) excused: Option<Mismatch>,
    /// The invocation has done something after which any result is allowed.
    is_in_doubt: bool,
    log: log::Log<'m>,
    variables: FxHashMap<u32, Vec<Cell>>,
    budget: usize,
}

/// The instruction that a dump names, as a module names it.
pub fn site(site: CodeSite) -> Site {
    Site {
        function: site.function,
        instruction: site.instruction,
    }
}

impl<'m> Replay<'m> {
    /// Replays the finding's invocation and hands it to `read`; `None` if it has no recording. The
    /// module may be the one that ran, or a debug build of it.
    pub fn with<T>(
        module: &Module,
        entry: &EntryPoint,
        finding: &GuardFinding,
        read: impl FnOnce(&Replay<'_>) -> T,
    ) -> Option<T> {
        let recording = finding.recording.as_ref()?;
        let code = &Code::of(module, entry);
        let types = Types::new(code.module);
        let mut replay = Replay {
            code,
            finding,
            recording,
            ending: Ending::Reached,
            events: Vec::new(),
            nodes: vec![Node::default()],
            places: vec![Place::nowhere(&types)],
            calls: vec![(0, site(CodeSite::default()))],
            values: FxHashMap::default(),
            at: 0,
            call: 0,
            conditions: Vec::new(),
            mismatch: None,
            excused: None,
            is_in_doubt: recording.is_unverified,
            log: log::Log::new(recording),
            variables: FxHashMap::default(),
            budget: BUDGET,
            types,
        };
        match replay.declare_all().and_then(|()| replay.run()) {
            Ok(()) => replay.compare_at_finding(),
            Err(ending) => replay.ending = ending,
        }
        Some(read(&replay))
    }

    pub fn ending(&self) -> Ending {
        self.ending
    }

    /// The instruction at which it ended.
    pub fn last_site(&self) -> Option<Site> {
        self.code.statements.get(self.at)?.site
    }

    fn spend(&mut self, work: usize) -> Result<(), Ending> {
        self.budget = self.budget.checked_sub(work).ok_or(Ending::OverBudget)?;
        Ok(())
    }

    fn value(&self, id: u32) -> Result<Value, Ending> {
        self.values.get(&id).cloned().ok_or(Ending::Malformed)
    }

    fn scalar(&self, id: u32) -> Result<Cell, Ending> {
        Ok(self.value(id)?[0])
    }

    /// Those that have a value, which a label or a function has not.
    fn operands(&mut self, it: &Statement) -> Result<Vec<Value>, Ending> {
        let all = Vec::from_iter(it.ids.iter().filter_map(|id| self.value(*id).ok()));
        self.spend(all.iter().map(|it| it.len()).sum::<usize>() / 4)?;
        Ok(all)
    }

    /// A value of that type, with no bit set.
    fn blank(&mut self, ty: u32, trust: Trust) -> Result<Vec<Cell>, Ending> {
        let ty = self.types.get(ty);
        self.spend(ty.size.unwrap_or(1))?;
        let cell = |scalar| Cell::new(scalar, 0, trust);
        Ok(ty.scalars().into_iter().map(cell).collect())
    }

    /// Gives the cell a node that leads back to its inputs.
    fn trace<'a>(
        &mut self,
        mut cell: Cell,
        kind: NodeKind,
        inputs: impl IntoIterator<Item = &'a Cell>,
    ) -> Cell {
        let mut inputs = Vec::from_iter(inputs.into_iter().filter(|it| it.node != 0));
        // One with no value comes first, as it explains the most.
        let rank = |it: &Cell| {
            if it.has_value() {
                it.magnitude()
            } else {
                f64::INFINITY
            }
        };
        inputs.sort_by(|a, b| rank(b).total_cmp(&rank(a)));
        inputs.dedup_by_key(|it| it.node);
        cell.node = self.nodes.len() as u32;
        self.nodes.push(Node {
            kind,
            statement: self.at as u32,
            cell,
            parents: std::array::from_fn(|at| inputs.get(at).map_or(0, |it| it.node)),
        });
        cell
    }

    /// As `trace`, for a result that is no better than its inputs.
    fn derive(&mut self, cell: Cell, inputs: &[Cell]) -> Cell {
        let worst = inputs.iter().map(|it| it.trust).max().unwrap_or_default();
        self.trace(cell.at_best(worst), NodeKind::Computed, inputs)
    }

    fn is_decorated(&self, id: u32, kind: Decoration) -> bool {
        self.code.module.decoration(id, None, kind).is_some()
    }

    fn relax(&self, id: u32, cells: &mut [Cell]) {
        if self.is_decorated(id, Decoration::RelaxedPrecision) {
            let wide = cells.iter_mut().filter(|it| it.exceeds_16_bits());
            wide.for_each(|it| *it = it.at_best(Trust::Loose));
        }
    }

    fn define(&mut self, id: u32, mut cells: Vec<Cell>) -> Result<(), Ending> {
        self.spend(cells.len())?;
        if cells.is_empty() {
            return Err(Ending::Malformed);
        }
        self.relax(id, &mut cells);
        let value = Value::from(cells);
        self.events.push(Event::Defined(id, Value::clone(&value)));
        self.values.insert(id, value);
        Ok(())
    }
}
