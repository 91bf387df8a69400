//! What a guarded shader has to log, so that one invocation of it can be replayed.
//!
//! No result of floating-point arithmetic is logged, as one more use of it could keep a compiler
//! from fusing it, and so change what the shader computes. What is logged in its place is each
//! integer and boolean that is made from a float: only through those can one reach an address or a
//! branch.

mod demand;

use std::collections::BTreeMap;

use crashtrace_shaderdb::{EntryPoint, Module, Site};
use demand::Demand;
use rspirv::spirv::{Decoration, Op, StorageClass};
use rustc_hash::FxHashSet;

use crate::arithmetic::Operation;
use crate::code::{Code, Scalar, Statement, Types};

/// A larger value would fill any log, and take much code.
const MAX_PARTS: usize = 64;

#[derive(Clone, Debug, Default)]
pub struct Plan {
    pub sites: BTreeMap<Site, Logged>,
    /// The `SpecId` and the id of each specialization constant, those that the code names first.
    /// Those that share a `SpecId` keep their order, as their defaults may differ.
    pub constants: Vec<(u32, u32)>,
}

#[derive(Clone, Debug)]
pub enum Logged {
    /// The condition or the selector of a branch. With it a replay keeps to the GPU's way, and sees
    /// where that differs from its own.
    Branch,
    Result(Vec<Part>),
}

/// One scalar of a result.
#[derive(Clone, Debug)]
pub struct Part {
    /// Among the result's scalars.
    pub number: u32,
    /// The indices that extract it, and the id of its type.
    pub path: Vec<u32>,
    pub ty: u32,
}

impl Plan {
    /// With `unused_reads`, an input or a buffer's value is logged even if no result depends on it.
    pub fn of(module: &Module, entry: &EntryPoint, unused_reads: bool) -> Self {
        let code = &Code::of(module, entry);
        let mut types = Types::new(code.module);
        for declaration in code.declarations() {
            types.declare(declaration, |id| code.module.constant(id)?.try_into().ok());
        }
        let demand = Demand::of(code, &types);
        let logged = |it: &Statement| {
            if chooses(it) {
                return Some((it.site?, Logged::Branch));
            }
            let (site, ty) = (it.site?, types.get(it.result_type()));
            let size = ty.size.filter(|_| needs_log(code, &types, it))?;
            let is_whole = !ty.is_aggregate()
                && (demand.wants_any(it.result()) || unused_reads && is_plain_read(&types, it));
            let wanted = (0..size).filter(|at| is_whole || demand.wants(it.result(), *at));
            let part = |number| {
                let (path, scalar) = ty.path_to(number);
                (scalar.scalar() != Scalar::Opaque).then_some(Part {
                    number: number as u32,
                    path,
                    ty: scalar.id,
                })
            };
            let parts: Vec<Part> = wanted.filter_map(part).take(MAX_PARTS + 1).collect();
            let fits = (1..=MAX_PARTS).contains(&parts.len());
            fits.then_some((site, Logged::Result(parts)))
        };
        Self {
            sites: code.statements.iter().filter_map(logged).collect(),
            constants: specialization_constants(code),
        }
    }

    /// As [`Recording::sites`](crashtrace_dump::Recording::sites) has them.
    pub fn listed(&self) -> Vec<Vec<u32>> {
        let entry = |(site, logged): (&Site, &Logged)| {
            let mut entry = vec![site.function, site.instruction];
            if let Logged::Result(parts) = logged {
                entry.extend(parts.iter().map(|it| it.number));
            }
            entry
        };
        self.sites.iter().map(entry).collect()
    }
}

fn chooses(it: &Statement) -> bool {
    let targets = it.ids.get(1..).unwrap_or_default();
    matches!(it.op(), Op::BranchConditional | Op::Switch)
        && targets.iter().any(|target| *target != targets[0])
}

fn needs_log(code: &Code, types: &Types, it: &Statement) -> bool {
    use Op::*;
    let first = || types.of(it.ids.first().copied().unwrap_or(0));
    match (it.op(), it.operation) {
        (Load, _) => {
            let pointer = types.pointer(types.id_of(it.inst.arg(0)));
            !pointer.is_some_and(|(class, _)| code.is_own(class))
        }
        (Function | FunctionParameter | FunctionCall | Phi | Undef, _) => false,
        _ if it.is_access_chain() => false,
        (_, None) => true,
        (_, Some(Operation::Move(Bitcast))) if first().scalar().is_float() => {
            !types.get(it.result_type()).scalar().is_float()
        }
        // Such as an element of a cooperative matrix, or a conversion from a newer kind of float.
        (_, Some(_)) => !first().is_aggregate() && first().scalar() == Scalar::Opaque,
    }
}

/// A load that is harmless even where the driver would have dropped it.
fn is_plain_read(types: &Types, it: &Statement) -> bool {
    use StorageClass::*;
    let pointer = types.pointer(types.id_of(it.inst.arg(0)));
    it.op() == Op::Load
        && matches!(
            pointer,
            Some((Input | PushConstant | Uniform | StorageBuffer, _))
        )
}

fn specialization_constants(code: &Code) -> Vec<(u32, u32)> {
    let used: FxHashSet<_> = code.statements.iter().flat_map(|it| &it.ids).collect();
    let numbered = |id| Some((code.module.decoration(id, None, Decoration::SpecId)?, id));
    let mut all = Vec::from_iter(code.declarations().filter_map(|it| numbered(it.result?)));
    let named: FxHashSet<_> = all
        .iter()
        .filter(|it| used.contains(&it.1))
        .map(|it| it.0)
        .collect();
    all.sort_by_key(|it| !named.contains(&it.0));
    all
}
