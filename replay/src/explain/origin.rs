//! The way from a bad index or pointer back to what supplied it.
//!
//! Of an operation's operands it follows the largest, as that most often makes an index too large.
//! The other reads that went in are listed beside the chain.

use crashtrace_dump::GuardFindingKind as Kind;
use crashtrace_shaderdb::Site;
use crashtrace_shaderdb::reader::opcode_name;
use rspirv::spirv::Op;
use rustc_hash::FxHashSet;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{Memory, Names, values};
use crate::arithmetic::masked;
use crate::code::Scalar;
use crate::machine::{Ending, Node, NodeKind, Replay};

const MAX_LINKS: usize = 16;
const MAX_OTHERS: usize = 6;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
#[non_exhaustive]
pub enum LinkKind {
    #[default]
    Computed,
    Read,
    /// By an instruction such as a texture sample or a subgroup operation.
    Supplied,
    /// The variable was never given a value.
    Unset,
    /// No read went into the value, and this is a branch that tested it.
    Condition,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Link {
    pub kind: LinkKind,
    /// `None` for a variable that was never set.
    pub site: Option<Site>,
    /// The variable's, or the instruction's that supplied it.
    pub name: Option<String>,
    pub value: Json,
    pub memory: Option<Memory>,
}

#[derive(Clone, Debug, Default, PartialEq)]
pub struct Origin {
    /// From the bad value back.
    pub chain: Vec<Link>,
    pub other_reads: Vec<Link>,
}

impl Replay<'_> {
    /// Empty unless the replay came to a finding that is about a value.
    pub fn origin(&self, names: &Names) -> Origin {
        if self.ending != Ending::Reached || self.finding.kind == Kind::Breakpoint {
            return Origin::default();
        }
        let mut starts = vec![self.bad_node()];
        let mut passed = FxHashSet::default();
        let mut chain = self.follow(names, starts[0], &mut passed);
        let is_explained = |it: &Link| it.kind != LinkKind::Computed;
        let tests = match chain.last().is_some_and(is_explained) {
            true => Vec::new(),
            false => self.tests_of(&passed),
        };
        if let Some(&test) = tests.first() {
            let mut rest = self.follow(names, test, &mut passed);
            if let Some(first) = rest.first_mut().filter(|it| !is_explained(it)) {
                first.kind = LinkKind::Condition;
            }
            chain.append(&mut rest);
            starts.extend(tests);
        }
        // The report has the address itself.
        if chain.len() > 1 && chain[0].name.is_none() && self.finding.address.is_some() {
            chain.remove(0);
        }
        if chain.len() > MAX_LINKS {
            chain.drain(MAX_LINKS / 2..chain.len() - MAX_LINKS / 2);
        }
        Origin {
            other_reads: self.other_reads(names, starts, &chain),
            chain,
        }
    }

    /// That of the pointer or the handle that the access went through.
    fn bad_node(&self) -> u32 {
        let access = &self.code.statements[self.at];
        let operand = match access.op() {
            _ if self.finding.kind == Kind::LoopLimit => return 0,
            Op::RayQueryInitializeKHR => 1,
            Op::CopyMemory if self.finding.access == crashtrace_dump::GuardAccess::Read => 1,
            _ => 0,
        };
        self.values
            .get(&access.inst.arg(operand))
            .map_or(0, |it| it[0].node)
    }

    /// The latest condition of each branch that looked at one of these nodes. A loop's own test of
    /// its counter comes first, as that let it grow, and otherwise the latest.
    fn tests_of(&self, passed: &FxHashSet<u32>) -> Vec<u32> {
        let parents = |node: u32| self.nodes[node as usize].parents;
        let looks = |test: &u32| {
            let near = parents(*test)
                .into_iter()
                .flat_map(|it| parents(it).into_iter().chain([it]));
            self.finding.kind == Kind::LoopLimit || near.into_iter().any(|it| passed.contains(&it))
        };
        let mut branches = FxHashSet::default();
        let latest = (self.conditions.iter().rev())
            .filter(|(branch, test)| looks(test) && branches.insert(*branch));
        if self.finding.kind == Kind::LoopLimit {
            return latest.map(|it| it.1).take(1).collect();
        }
        let loop_tests = self.code.loop_tests();
        let (of_loops, others): (Vec<_>, Vec<_>) =
            latest.partition(|it| loop_tests.contains(&it.0));
        of_loops
            .into_iter()
            .chain(others)
            .map(|it: &(u32, u32)| it.1)
            .collect()
    }

    /// One that has been `passed` already is not followed again.
    fn main_parent(&self, node: &Node, passed: &FxHashSet<u32>) -> u32 {
        if let NodeKind::Stored(..) = node.kind {
            return node.parents[0];
        }
        let finding = self.finding;
        let cell = |parent: &u32| self.nodes[*parent as usize].cell;
        let parents = || {
            node.parents
                .into_iter()
                .filter(|it| *it != 0 && !passed.contains(it))
        };
        let is_bad_index = |it: &u32| {
            let index = (finding.index)
                .filter(|_| node.cell.scalar == Scalar::Opaque && node.cell.has_value());
            index
                .is_some_and(|index| cell(it).bits == masked(index as u64, cell(it).scalar.width()))
        };
        // In an overrun the pointer that it started from is sound.
        let sound = finding
            .base
            .filter(|_| finding.kind == Kind::PointerOutOfBounds);
        let is_offset =
            |it: &u32| sound.is_none_or(|base| cell(it).bits.wrapping_sub(base.0) >= 1 << 16);
        let is_base = |it: &u32| sound.is_none() && cell(it).scalar == Scalar::Address;
        // As in a minimum, whose larger operand plays no part.
        let has_number = node.cell.has_value() && node.cell.scalar != Scalar::Bool;
        let is_result = |it: &u32| has_number && cell(it).bits == node.cell.bits;
        (parents().find(is_bad_index))
            .or_else(|| parents().find(is_base))
            .or_else(|| parents().find(is_result))
            .or_else(|| parents().find(is_offset))
            .or_else(|| parents().next())
            .unwrap_or(0)
    }

    /// The first number on the way, then each named value and the source, each place in the code once.
    fn follow(&self, names: &Names, mut at: u32, passed: &mut FxHashSet<u32>) -> Vec<Link> {
        let (mut chain, mut seen) = (Vec::<Link>::new(), FxHashSet::default());
        while at != 0 {
            let node = &self.nodes[at as usize];
            passed.insert(at);
            at = self.main_parent(node, passed);
            if node.cell.scalar == Scalar::Opaque || !seen.insert(node.statement) && at != 0 {
                continue;
            }
            let link = self.link(names, node);
            let is_plain = link.name.is_none() && link.kind == LinkKind::Computed;
            match chain.last_mut() {
                Some(last) if last.name.is_none() && last.value == link.value && !is_plain => {
                    *last = link
                }
                Some(_) if is_plain => {}
                _ => chain.push(link),
            }
        }
        chain
    }

    fn link(&self, names: &Names, node: &Node) -> Link {
        let statement = self.code.statements.get(node.statement as usize);
        let own_name = || names.of_value(statement?.result());
        let (kind, name, memory) = match node.kind {
            NodeKind::Computed => (LinkKind::Computed, own_name(), None),
            NodeKind::Stored(place, scalar) => (
                LinkKind::Computed,
                names.of_place(self, place, Some(scalar)),
                None,
            ),
            NodeKind::Read(place, scalar) => {
                let name = names.of_place(self, place, Some(scalar)).or_else(own_name);
                (LinkKind::Read, name, Some(self.memory_at(place, scalar)))
            }
            NodeKind::Supplied => {
                let name = statement.map(|it| format!("Op{}", opcode_name(it.inst.opcode.into())));
                (LinkKind::Supplied, name, None)
            }
            NodeKind::Unset(place) => (LinkKind::Unset, names.of_place(self, place, None), None),
        };
        Link {
            site: statement
                .and_then(|it| it.site)
                .filter(|_| kind != LinkKind::Unset),
            value: values::of_cell(&node.cell),
            kind,
            name,
            memory,
        }
    }

    fn other_reads(&self, names: &Names, starts: Vec<u32>, chain: &[Link]) -> Vec<Link> {
        let mut pending = std::collections::VecDeque::from(starts);
        let (mut seen, mut statements) = (FxHashSet::default(), FxHashSet::default());
        let mut others = Vec::<Link>::new();
        while let Some(at) = pending.pop_front().filter(|_| others.len() < MAX_OTHERS) {
            let node = &self.nodes[at as usize];
            pending.extend(
                node.parents
                    .into_iter()
                    .filter(|it| *it != 0 && seen.insert(*it)),
            );
            if matches!(
                node.kind,
                NodeKind::Read(..) | NodeKind::Supplied | NodeKind::Unset(_)
            ) && statements.insert(node.statement)
            {
                let link = self.link(names, node);
                let is_it = |it: &Link| (&it.name, it.memory) == (&link.name, link.memory);
                if !chain.iter().chain(&others).any(is_it) {
                    others.push(link);
                }
            }
        }
        others
    }
}
