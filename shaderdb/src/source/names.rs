//! What the source calls a value: a variable, or the way to a part of one.

use rspirv::spirv::{BuiltIn, Decoration, Op, StorageClass};
use rustc_hash::FxHashMap;

use crate::spirv::debug_op;
use crate::spirv::instruction::Instruction;
use crate::{Module, Site};

const MAX_DEPTH: u32 = 8;

impl Module {
    /// The name of each instruction's result, such as `index`, `id.x` or `lights[..].count`. A push
    /// constant goes by its member alone. `None` for a temporary, and where names were stripped.
    pub fn value_names(&self, sites: &[Site]) -> Vec<Option<String>> {
        let names = Names::of(self);
        let name = |site: &Site| {
            let (_, instruction) = self
                .sites(site.function as usize)
                .nth(site.instruction as usize)?;
            names.value(instruction.result?, 0)
        };
        sites.iter().map(name).collect()
    }
}

struct Names<'a> {
    module: &'a Module,
    /// The string that the debug information has for a value or a variable.
    recorded: FxHashMap<u32, u32>,
    /// Every `OpName` of each id that has different ones.
    shared: FxHashMap<u32, Vec<String>>,
}

impl<'a> Names<'a> {
    fn of(module: &'a Module) -> Self {
        let mut recorded = FxHashMap::default();
        for instruction in module.instructions() {
            let (id, string) = match module.debug_info(instruction) {
                // With more operands, it is the value of only a part.
                Some((debug_op::DECLARE | debug_op::VALUE, &[variable, id, _])) => {
                    (id, module.definition(variable).map_or(0, |it| it.arg(2)))
                }
                Some((debug_op::GLOBAL_VARIABLE, &[name, _, _, _, _, _, _, id, ..])) => (id, name),
                _ => continue,
            };
            recorded.entry(id).or_insert(string);
        }
        let mut shared = FxHashMap::<_, Vec<_>>::default();
        for name in module.all(Op::Name) {
            shared.entry(name.arg(0)).or_default().push(name.name_at(1));
        }
        shared.retain(|_, names| names.iter().any(|it| *it != names[0]));
        Self {
            module,
            recorded,
            shared,
        }
    }

    /// Slang keeps several of the source's variables in one. Which it holds at a load shows in the
    /// last named value that went in or came out.
    fn held_at(&self, load: Instruction<'_>) -> Option<String> {
        let (variable, names) = self.shared.get_key_value(&load.arg(0))?;
        let earlier = (0..load.index).rev().map(|it| self.module.at(it));
        let uses = earlier
            .take_while(|it| !it.is(Op::Function))
            .filter(|it| it.arg(0) == *variable);
        let mut values = uses.filter_map(|it| match it.op? {
            Op::Load => it.result,
            Op::Store => Some(it.arg(1)),
            _ => None,
        });
        values.find_map(|it| self.own(it).filter(|name| names.contains(name)))
    }

    fn own(&self, id: u32) -> Option<String> {
        let recorded = self
            .recorded
            .get(&id)
            .and_then(|it| self.module.short_string(*it));
        let built_in = || {
            let number = self.module.decoration(id, None, Decoration::BuiltIn)?;
            Some(format!("{:?}", BuiltIn::from_u32(number)?))
        };
        let name = recorded.filter(|it| !it.is_empty()).or_else(|| {
            self.module
                .name(id, None)
                .filter(|_| !self.shared.contains_key(&id))
        });
        name.or_else(built_in)
    }

    fn value(&self, id: u32, depth: u32) -> Option<String> {
        let instruction = self.module.definition(id).filter(|_| depth < MAX_DEPTH)?;
        let from = instruction.arg(0);
        self.own(id).or_else(|| match instruction.op? {
            Op::Load if self.shared.contains_key(&from) => self.held_at(instruction),
            Op::Load | Op::CopyObject => self.value(from, depth + 1),
            Op::CompositeExtract => {
                let indices = instruction
                    .args_from(1)
                    .iter()
                    .map(|it| Some(i64::from(*it)));
                self.part(
                    self.value(from, depth + 1)?,
                    self.module.type_of(from)?,
                    indices,
                )
            }
            Op::AccessChain | Op::InBoundsAccessChain => {
                let ty = self
                    .module
                    .type_of(from)
                    .filter(|it| it.is(Op::TypePointer))?;
                let is_push_block = ty.arg(0) == StorageClass::PushConstant as u32
                    && self.module.definition(from)?.is(Op::Variable);
                // A block need not have a name of its own.
                let whole = self.value(from, depth + 1).filter(|_| !is_push_block);
                let indices = instruction
                    .args_from(1)
                    .iter()
                    .map(|it| self.module.constant(*it));
                self.part(
                    whole.unwrap_or_default(),
                    self.module.definition(ty.arg(1))?,
                    indices,
                )
            }
            Op::PtrAccessChain if instruction.args.len() == 2 => Some(
                self.value(from, depth + 1)? + &subscript(self.module.constant(instruction.arg(1))),
            ),
            _ => None,
        })
    }

    fn part(
        &self,
        mut name: String,
        mut ty: Instruction<'a>,
        indices: impl Iterator<Item = Option<i64>>,
    ) -> Option<String> {
        for index in indices.take(MAX_DEPTH as usize) {
            let mut part = ty.arg(0);
            match (ty.op?, index) {
                (Op::TypeStruct, Some(member)) => {
                    let member_name = self.module.name(ty.result?, Some(member as u32))?;
                    name += if name.is_empty() { "" } else { "." };
                    name += &member_name;
                    part = ty.arg(member as usize);
                }
                _ if name.is_empty() => return None,
                (Op::TypeVector, Some(at @ 0..4)) => name += [".x", ".y", ".z", ".w"][at as usize],
                _ => name += &subscript(index),
            }
            ty = self.module.definition(part)?;
        }
        Some(name).filter(|it| !it.is_empty())
    }
}

fn subscript(index: Option<i64>) -> String {
    index.map_or("[..]".into(), |it| format!("[{it}]"))
}
