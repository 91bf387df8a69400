//! Finds the loops whose exit depends on data, by following each exit's condition backwards.

use rspirv::spirv::{Op, StorageClass};
use rustc_hash::{FxHashMap, FxHashSet};

use super::constructs::{Constructs, Loop};
use super::facts::{Fact, Path, PushPlace, Source};
use super::push::PushLayout;
use super::solver::Solver;
use super::{DataLoop, accesses, layout};
use crate::Site;
use crate::source::Lines;
use crate::spirv::instruction::Instruction;
use crate::spirv::operands::{grammar_of, ids};

pub(super) fn find(solver: &Solver<'_>, push: &PushLayout) -> Vec<DataLoop> {
    let constructs = Constructs::of(solver);
    let assignments = assignments(solver, &constructs);
    let lines = Lines::of(solver.module);
    let mut found = Vec::new();
    for (&header, subject) in constructs
        .loops
        .iter()
        .filter(|(_, it)| it.repeats)
        .take_while(|_| solver.budget.spend(1))
    {
        let mut slice = Slice {
            solver,
            constructs: &constructs,
            assignments: &assignments,
            header,
            enclosing: constructs.around(header).skip(1).collect(),
            seen: FxHashSet::default(),
            pending: Vec::new(),
            places: Vec::new(),
            reads_memory: false,
            reads_other_data: false,
        };
        slice.follow_exits(subject);
        if slice.reads_memory
            || slice.reads_other_data
            || !slice.places.is_empty()
            || subject.exits.is_empty()
        {
            solver.budget.spend(push.len() * (1 + slice.places.len()));
            found.push(DataLoop {
                site: site_with_line(solver, &constructs, header, &lines).unwrap_or(subject.site),
                push_constants: push.members_in(solver.module, &slice.places),
                reads_memory: slice.reads_memory,
            });
        }
    }
    found.sort_by_key(|found| found.site);
    found
}

/// Compilers often give the merge instruction no line. The branch into the loop, or the test at its
/// start, then has the line of the loop statement.
fn site_with_line(
    solver: &Solver<'_>,
    constructs: &Constructs,
    header: u32,
    lines: &Lines,
) -> Option<Site> {
    let subject = constructs.loops.get(&header)?;
    let block = constructs.blocks.get(&header)?;
    let sites = |range: std::ops::Range<usize>| {
        solver
            .code
            .get(range)
            .into_iter()
            .flatten()
            .map(|(site, _)| *site)
    };
    let first_test = block
        .successors
        .first()
        .filter(|first| subject.exits.contains(first));
    let test = first_test
        .and_then(|first| constructs.blocks.get(first))
        .map_or(0..0, |test| test.code.clone());
    let before = block.code.start.saturating_sub(1)..block.code.start;
    let candidates = [subject.site]
        .into_iter()
        .chain(sites(test).rev())
        .chain(sites(before));
    candidates.into_iter().find(|site| lines.has_line(*site))
}

/// One way in which a variable, parameter, phi or call gets its value.
#[derive(Clone, Copy)]
struct Assignment {
    path: Path,
    value: u32,
    block: u32,
}

/// By the id of the variable, parameter or function.
fn assignments(solver: &Solver<'_>, constructs: &Constructs) -> FxHashMap<u32, Vec<Assignment>> {
    let mut all: FxHashMap<u32, Vec<Assignment>> = FxHashMap::default();
    for &(site, instruction) in solver.code.iter().take_while(|_| solver.budget.spend(1)) {
        let block = constructs
            .block_of
            .get(&instruction.index)
            .copied()
            .unwrap_or(0);
        let mut assign = |target, path, value| {
            all.entry(target)
                .or_default()
                .push(Assignment { path, value, block })
        };
        match instruction.op {
            Some(Op::Store | Op::CopyMemory) => {
                for target in solver.facts(instruction.arg(0)).iter() {
                    if let Fact::Local(variable, path) = target {
                        assign(variable, path, instruction.arg(1));
                    }
                }
            }
            Some(Op::ReturnValue) => {
                assign(
                    solver.module.functions[site.function as usize].id,
                    Path::default(),
                    instruction.arg(0),
                );
            }
            Some(Op::FunctionCall) => {
                let parameters = solver
                    .parameters
                    .get(&instruction.arg(0))
                    .into_iter()
                    .flatten();
                for (&parameter, &argument) in parameters.zip(instruction.args_from(1)) {
                    assign(parameter, Path::default(), argument);
                }
            }
            _ => {}
        }
    }
    all
}

/// Everything that one loop's exits depend on.
struct Slice<'a> {
    solver: &'a Solver<'a>,
    constructs: &'a Constructs,
    assignments: &'a FxHashMap<u32, Vec<Assignment>>,
    header: u32,
    /// The constructs around the loop.
    enclosing: FxHashSet<u32>,
    seen: FxHashSet<u32>,
    /// Values, and labels of blocks for which it matters whether they run.
    pending: Vec<u32>,
    places: Vec<PushPlace>,
    reads_memory: bool,
    reads_other_data: bool,
}

impl Slice<'_> {
    fn follow_exits(&mut self, subject: &Loop) {
        self.solver.budget.spend(self.enclosing.len());
        subject
            .exits
            .iter()
            .for_each(|&exit| self.depend_on_branch(exit));
        while let Some(id) = self.pending.pop().filter(|_| self.solver.budget.spend(1)) {
            match self.solver.module.definition(id) {
                Some(label) if label.is(Op::Label) => self.follow_block(id),
                Some(instruction) => self.follow_value(id, instruction),
                None => self.reads_other_data = true,
            }
        }
    }

    fn depend_on(&mut self, id: u32) {
        self.solver.budget.spend(1);
        if self.seen.insert(id) {
            self.pending.push(id);
        }
    }

    fn depend_on_branch(&mut self, block: u32) {
        self.depend_on(block);
        if let Some(condition) = self
            .constructs
            .blocks
            .get(&block)
            .and_then(|block| block.condition)
        {
            self.depend_on(condition);
        }
    }

    /// How often a block runs hangs on the construct around it, up to the loop in question.
    fn follow_block(&mut self, block: u32) {
        let constructs = self.constructs;
        let Some(construct) = constructs
            .around(block)
            .next()
            .filter(|_| block != self.header)
        else {
            return;
        };
        match constructs.loops.get(&construct) {
            Some(own) if construct == self.header => {
                let can_be_skipped = block != own.continue_target && !self.is_first_test(block);
                own.continues
                    .iter()
                    .filter(|_| can_be_skipped)
                    .for_each(|&skip| self.depend_on_branch(skip));
            }
            Some(other) => {
                other
                    .exits
                    .iter()
                    .for_each(|&exit| self.depend_on_branch(exit));
            }
            None if self.enclosing.contains(&construct) => {}
            None => self.depend_on_branch(construct),
        }
    }

    fn is_first_test(&self, block: u32) -> bool {
        self.constructs
            .blocks
            .get(&self.header)
            .is_some_and(|header| header.successors == [block])
    }

    fn follow_value(&mut self, id: u32, instruction: Instruction<'_>) {
        let (solver, module) = (self.solver, self.solver.module);
        let name = grammar_of(instruction.opcode.into()).map_or("", |grammar| grammar.opname);
        if name.contains("Constant") || self.ends_at_data(id, instruction) {
            return;
        }
        match instruction.op {
            Some(Op::Load) => self.depend_on(instruction.arg(0)),
            _ if layout::pointer_class(module, id).is_some() && !layout::is_address(module, id) => {
                self.follow_contents(id, instruction);
            }
            Some(Op::FunctionCall) => self.follow_assigned(instruction.arg(0), Path::default()),
            Some(Op::FunctionParameter) => {
                let arguments = self.assignments.get(&id).into_iter().flatten();
                arguments.for_each(|argument| self.depend_on(argument.value));
            }
            Some(Op::Phi) => {
                for pair in instruction.args.chunks_exact(2) {
                    self.follow_assignment(pair[0], pair[1]);
                }
            }
            _ if !accesses::targets(instruction).is_empty() => self.reads_memory = true,
            _ if ["Group", "Subgroup", "RayQuery", "ReadClock", "IsHelper"]
                .iter()
                .any(|it| name.starts_with(it)) =>
            {
                self.reads_other_data = true;
            }
            _ => {
                let operands = ids(module, instruction);
                solver.budget.spend(operands.len());
                operands
                    .into_iter()
                    .for_each(|operand| self.depend_on(operand));
            }
        }
    }

    /// Notes a value that is a push constant and nothing else, or one that is read from a buffer.
    fn ends_at_data(&mut self, id: u32, instruction: Instruction<'_>) -> bool {
        if instruction.is(Op::Load) && layout::is_address(self.solver.module, instruction.arg(0)) {
            self.reads_memory = true;
            return true;
        }
        let place = |fact| match fact {
            Fact::From(Source::Push(place), Some(0)) => Some(place),
            _ => None,
        };
        let places: Option<Vec<_>> = self.solver.facts(id).iter().map(place).collect();
        let places = places.filter(|it| {
            !it.is_empty() && (instruction.is(Op::Load) || instruction.is(Op::CompositeExtract))
        });
        places.map(|places| self.places.extend(places)).is_some()
    }

    /// A pointer stands for what it points to.
    fn follow_contents(&mut self, pointer: u32, instruction: Instruction<'_>) {
        for target in self.solver.facts(pointer).iter() {
            match target {
                Fact::Local(variable, path) => self.follow_assigned(variable, path),
                Fact::PushPointer(place) => self.places.push(place),
                Fact::Descriptor(..) => self.reads_memory = true,
                _ if layout::pointer_class(self.solver.module, pointer)
                    == Some(StorageClass::Workgroup) =>
                {
                    self.reads_memory = true
                }
                _ => self.reads_other_data = true,
            }
        }
        if instruction.is(Op::AccessChain) || instruction.is(Op::InBoundsAccessChain) {
            instruction
                .args_from(1)
                .iter()
                .for_each(|&index| self.depend_on(index));
        }
    }

    fn follow_assigned(&mut self, target: u32, path: Path) {
        let all = self.assignments.get(&target).map_or(&[][..], Vec::as_slice);
        if !self.solver.budget.spend(all.len()) {
            return;
        }
        match all
            .iter()
            .filter(|it| it.path.overlaps(&path))
            .collect::<Vec<_>>()
            .as_slice()
        {
            [only] => self.depend_on(only.value),
            several => several
                .iter()
                .for_each(|it| self.follow_assignment(it.value, it.block)),
        }
    }

    /// Where there are several, it matters which one ran; but not how often an outer loop sets a
    /// counter back to its start.
    fn follow_assignment(&mut self, value: u32, block: u32) {
        self.depend_on(value);
        let is_just_outside = self
            .constructs
            .around(block)
            .next()
            .is_some_and(|it| self.enclosing.contains(&it));
        let is_constant = self.solver.module.definition(value).is_some_and(|it| {
            matches!(
                it.op,
                Some(
                    Op::Constant
                        | Op::ConstantTrue
                        | Op::ConstantFalse
                        | Op::ConstantNull
                        | Op::ConstantComposite
                )
            )
        });
        if !(is_just_outside && is_constant) {
            self.depend_on(block);
        }
    }
}
