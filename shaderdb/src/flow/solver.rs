//! Spreads facts through an entry point's functions until nothing changes.
//!
//! A variable holds everything that is ever stored in it, and a parameter everything that is ever
//! passed. Only within a block does a store hide the earlier ones.

use rspirv::spirv::{Op, StorageClass};
use rustc_hash::FxHashMap;

use super::facts::{Budget, Fact, Facts, PushPlace, Source};
use super::layout;
use crate::spirv::instruction::Instruction;
use crate::{EntryPoint, Module, Site};

pub(super) struct Solver<'a> {
    pub module: &'a Module,
    pub functions: Vec<usize>,
    pub code: Vec<(Site, Instruction<'a>)>,
    /// Parameter ids by function id.
    pub parameters: FxHashMap<u32, Vec<u32>>,
    pub budget: Budget,
    /// By result id. A function's id stands for what it returns.
    values: FxHashMap<u32, Facts>,
    /// What the shader's own variables hold.
    memory: FxHashMap<u32, Facts>,
    /// The value that a load reads from a store earlier in its block.
    forwarded: FxHashMap<u32, u32>,
}

impl<'a> Solver<'a> {
    pub fn solve(module: &'a Module, entry: &EntryPoint) -> Self {
        let functions = module.reachable_functions(entry);
        let code: Vec<_> = functions
            .iter()
            .flat_map(|&function| module.sites(function))
            .collect();
        let parameters_of = |&function: &usize| {
            let parameters = module
                .body(function)
                .filter(|it| it.is(Op::FunctionParameter));
            (
                module.functions[function].id,
                parameters.filter_map(|it| it.result).collect(),
            )
        };
        let mut solver = Self {
            module,
            parameters: functions.iter().map(parameters_of).collect(),
            forwarded: forwarded_stores(module, &code),
            functions,
            code,
            budget: Budget::new(),
            values: FxHashMap::default(),
            memory: FxHashMap::default(),
        };
        for variable in module
            .all(Op::Variable)
            .filter(|variable| variable.arg(1) != 0)
        {
            solver
                .memory
                .extend(variable.result.map(|id| (id, Facts::one(Fact::Opaque))));
        }
        while solver.pass() {}
        solver
    }

    fn pass(&mut self) -> bool {
        let mut changed = false;
        for index in 0..self.code.len() {
            let (site, instruction) = self.code[index];
            if !self.budget.spend(instruction.words.len()) {
                return false;
            }
            changed |= self.apply(site, instruction);
        }
        changed
    }

    fn apply(&mut self, site: Site, instruction: Instruction<'_>) -> bool {
        let (first, second) = (instruction.arg(0), instruction.arg(1));
        let mut changed = false;
        match instruction.op {
            None => self.budget.give_up_on_something(),
            Some(Op::Function | Op::FunctionParameter | Op::UntypedVariableKHR | Op::Label) => {
                return false;
            }
            Some(Op::Store) => return self.store(first, &self.facts(second)),
            Some(Op::CopyMemory) => return self.store(first, &self.load(second)),
            Some(Op::ReturnValue) => {
                return self.learn(
                    self.module.functions[site.function as usize].id,
                    &self.facts(first),
                );
            }
            Some(Op::FunctionCall) => {
                for (index, &argument) in instruction.args_from(1).iter().enumerate() {
                    if let Some(&parameter) =
                        self.parameters.get(&first).and_then(|all| all.get(index))
                    {
                        changed |= self.learn(parameter, &self.facts(argument));
                    }
                }
            }
            _ => {}
        }
        let Some(result) = instruction.result else {
            return changed;
        };
        let facts = match self.forwarded.get(&result) {
            Some(&stored) => self.facts(stored),
            None => self.evaluate(instruction),
        };
        changed | self.learn(result, &facts)
    }

    fn learn(&mut self, id: u32, facts: &Facts) -> bool {
        self.values
            .entry(id)
            .or_default()
            .absorb(&[], facts, &self.budget)
    }

    pub fn facts(&self, id: u32) -> Facts {
        if let Some(facts) = self.values.get(&id) {
            self.budget.spend(facts.len());
            return facts.clone();
        }
        let module = self.module;
        let first_function = module
            .functions
            .first()
            .map_or(0, |function| function.body.start);
        let is_pending = |it: Instruction<'_>| it.index >= first_function || it.is(Op::Undef);
        Facts::one(match module.variable_class(id) {
            Some(StorageClass::Function | StorageClass::Private) => {
                Fact::Local(id, Default::default())
            }
            Some(StorageClass::PushConstant) => {
                let ty =
                    layout::pointee(module, id).or_else(|| Some(module.definition(id)?.arg(1)));
                Fact::PushPointer(PushPlace {
                    offset: 0,
                    ty: ty.unwrap_or(0),
                })
            }
            Some(_) => module
                .binding_of(id)
                .map_or(Fact::Opaque, |(set, binding)| {
                    Fact::Descriptor(set, binding)
                }),
            None if module.definition(id).is_some_and(is_pending) => return Facts::default(),
            None => Fact::Opaque,
        })
    }

    pub fn load(&self, pointer: u32) -> Facts {
        let class = layout::pointer_class(self.module, pointer);
        if class == Some(StorageClass::PhysicalStorageBuffer) {
            return Facts::one(Fact::From(Source::Pointer, Some(0)));
        }
        let mut loaded = Facts::default();
        for target in self.facts(pointer).iter() {
            let contents = match target {
                Fact::Local(variable, path) => match self.memory.get(&variable) {
                    Some(contents) => contents.part(self.module, path.steps(), &self.budget),
                    None => continue,
                },
                Fact::PushPointer(place) => Facts::one(Fact::From(Source::Push(place), Some(0))),
                Fact::Descriptor(..) if class == Some(StorageClass::UniformConstant) => {
                    Facts::one(target)
                }
                Fact::Descriptor(set, binding) => {
                    Facts::one(Fact::From(Source::Descriptor(set, binding), Some(0)))
                }
                Fact::From(..) | Fact::Opaque => Facts::one(Fact::Opaque),
            };
            loaded.absorb(&[], &contents, &self.budget);
        }
        loaded
    }

    fn store(&mut self, pointer: u32, value: &Facts) -> bool {
        let mut changed = false;
        for target in self.facts(pointer).iter() {
            if let Fact::Local(variable, path) = target {
                changed |= self.memory.entry(variable).or_default().absorb(
                    path.steps(),
                    value,
                    &self.budget,
                );
            }
        }
        changed
    }
}

fn forwarded_stores(module: &Module, code: &[(Site, Instruction<'_>)]) -> FxHashMap<u32, u32> {
    let mut forwarded = FxHashMap::default();
    let mut last_stored = FxHashMap::default();
    for (_, instruction) in code {
        let pointer = instruction.arg(0);
        match instruction.op {
            Some(Op::Load) => {
                forwarded.extend(instruction.result.zip(last_stored.get(&pointer).copied()))
            }
            Some(Op::Store) if module.variable_class(pointer) == Some(StorageClass::Function) => {
                last_stored.insert(pointer, instruction.arg(1));
            }
            Some(Op::Store)
                if layout::pointer_class(module, pointer) != Some(StorageClass::Function) => {}
            None
            | Some(Op::Store | Op::Label | Op::FunctionCall | Op::CopyMemory | Op::ExtInst) => {
                last_stored = FxHashMap::default();
            }
            _ => {}
        }
    }
    forwarded
}
