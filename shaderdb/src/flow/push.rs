//! The push-constant block as a flat list of scalars.

use std::fmt;

use rspirv::spirv::{Decoration, Op, StorageClass};
use rustc_hash::FxHashSet;

use super::facts::{Fact, PushPlace, Source};
use super::solver::Solver;
use super::{PushMember, accesses, layout};
use crate::Module;
use crate::spirv::instruction::Instruction;

/// Bounds the flattening of nested arrays; devices offer 256 bytes, and a few 4096.
const MAX_VISITED_PARTS: usize = 2048;
const MAX_DEPTH: usize = 16;
const MAX_NAME_CHARS: usize = 64;

#[derive(Clone, Debug, PartialEq)]
#[non_exhaustive]
pub struct PushValue {
    /// Such as `lights[2].colour.x`.
    pub name: String,
    pub offset: u32,
    pub size: u32,
    /// `None` if some byte was never pushed.
    pub value: Option<Value>,
    /// It has a pointer's type, or is an integer or `uvec2` that the code uses as an address.
    pub is_pointer: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub enum Value {
    Uint(u64),
    Int(i64),
    Float(f64),
    Address(u64),
}

impl Value {
    pub(crate) fn of_scalar(ty: Instruction<'_>, bits: u64) -> Option<Self> {
        let unused = 64 - layout::scalar_size(ty)? * 8;
        Some(match (ty.op?, ty.args) {
            (Op::TypeInt, [_, 1]) => Self::Int((bits << unused) as i64 >> unused),
            (Op::TypeFloat, [64]) => Self::Float(f64::from_bits(bits)),
            // By way of its shortest digits, so that 0.1 does not become 0.10000000149011612.
            (Op::TypeFloat, [32]) => {
                Self::Float(f32::from_bits(bits as u32).to_string().parse().ok()?)
            }
            (Op::TypeFloat, [16]) => Self::Float(crate::reader::from_half(bits as u16)),
            _ => Self::Uint(bits << unused >> unused),
        })
    }
}

impl fmt::Display for Value {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Uint(value) => write!(f, "{value}"),
            Self::Int(value) => write!(f, "{value}"),
            Self::Float(value) => write!(f, "{value:?}"),
            Self::Address(value) => write!(f, "{value:#x}"),
        }
    }
}

#[derive(Default)]
pub(super) struct PushLayout {
    scalars: Vec<Scalar>,
    /// Offsets whose contents are used as an address.
    addresses: FxHashSet<u32>,
    visited_parts: usize,
}

struct Scalar {
    name: String,
    offset: u32,
    size: u32,
    ty: u32,
    is_pointer: bool,
}

/// How the matrices in a member are stored.
#[derive(Clone, Copy, Default)]
struct MatrixLayout {
    stride: u32,
    row_major: bool,
}

impl PushLayout {
    pub fn of(solver: &Solver<'_>, globals: &[u32]) -> Self {
        let module = solver.module;
        let mut layout = Self::default();
        let accessed = solver
            .code
            .iter()
            .flat_map(|(_, instruction)| accesses::targets(*instruction));
        let addresses = accessed.filter(|(pointer, _)| layout::is_address(module, *pointer));
        for (pointer, _) in addresses.take_while(|_| solver.budget.spend(1)) {
            layout
                .addresses
                .extend(solver.facts(pointer).iter().filter_map(|fact| match fact {
                    Fact::From(Source::Push(place), _) => Some(place.offset),
                    _ => None,
                }));
        }
        let block = globals
            .iter()
            .find(|&&id| module.variable_class(id) == Some(StorageClass::PushConstant));
        if let Some(Fact::PushPointer(place)) = block.and_then(|&id| solver.facts(id).iter().next())
        {
            layout.flatten(module, place, String::new(), MatrixLayout::default(), 0);
        }
        layout
    }

    pub fn name_at(&self, offset: u32) -> String {
        let scalar = self.scalars.iter().find(|scalar| scalar.offset == offset);
        scalar.map_or_else(|| format!("offset {offset}"), |scalar| scalar.name.clone())
    }

    /// The scalars that begin inside any of the places.
    pub fn members_in(&self, module: &Module, places: &[PushPlace]) -> Vec<PushMember> {
        let range = |place: &PushPlace| {
            place.offset
                ..place
                    .offset
                    .saturating_add(layout::size(module, place.ty).unwrap_or(1))
        };
        let ranges: Vec<_> = places.iter().map(range).collect();
        let inside = self
            .scalars
            .iter()
            .filter(|scalar| ranges.iter().any(|range| range.contains(&scalar.offset)));
        inside
            .map(|scalar| PushMember {
                name: scalar.name.clone(),
                offset: scalar.offset,
            })
            .collect()
    }

    pub fn len(&self) -> usize {
        self.scalars.len()
    }

    pub fn decode(self, module: &Module, bytes: &[Option<u8>]) -> Vec<PushValue> {
        let value = |scalar: &Scalar| {
            let bytes = bytes
                .get(scalar.offset as usize..)?
                .get(..scalar.size as usize)?;
            let bits = bytes
                .iter()
                .rev()
                .try_fold(0u64, |bits, byte| Some(bits << 8 | u64::from((*byte)?)))?;
            match scalar.is_pointer {
                true => Some(Value::Address(bits)),
                false => Value::of_scalar(module.definition(scalar.ty)?, bits),
            }
        };
        let decode = |scalar: Scalar| PushValue {
            value: value(&scalar),
            name: scalar.name,
            offset: scalar.offset,
            size: scalar.size,
            is_pointer: scalar.is_pointer,
        };
        self.scalars.into_iter().map(decode).collect()
    }

    /// `None` once the rest has to be left out.
    fn flatten(
        &mut self,
        module: &Module,
        place: PushPlace,
        name: String,
        matrix: MatrixLayout,
        depth: usize,
    ) -> Option<()> {
        self.visited_parts += 1;
        let ty = module
            .definition(place.ty)
            .filter(|_| depth < MAX_DEPTH && self.visited_parts <= MAX_VISITED_PARTS)?;
        let is_address = self.addresses.contains(&place.offset);
        let pair_size = (is_address && layout::is_uvec2(module, ty)).then_some(8);
        if let Some(size) = layout::scalar_size(ty).or(pair_size) {
            let is_pointer = layout::is_pointer(ty) || (is_address && size == 8);
            self.scalars.push(Scalar {
                name,
                offset: place.offset,
                size,
                ty: place.ty,
                is_pointer,
            });
            return Some(());
        }
        if ty.is(Op::TypeMatrix) {
            return self.flatten_matrix(module, place, &name, matrix, depth);
        }
        // The length of an array may be a specialization constant; its first element is certain.
        for index in 0..layout::count(module, place.ty).unwrap_or(1) {
            let (part, offset) = layout::part(module, place.ty, index.into())?;
            let part = PushPlace {
                offset: place.offset.checked_add(offset.try_into().ok()?)?,
                ty: part,
            };
            let (name, matrix) = match (ty.op?, ["x", "y", "z", "w"].get(index as usize)) {
                (Op::TypeStruct, _) => member(module, place.ty, index, &name),
                (Op::TypeVector, Some(component)) => (format!("{name}.{component}"), matrix),
                _ => (format!("{name}[{index}]"), matrix),
            };
            self.flatten(module, part, name, matrix, depth + 1)?;
        }
        Some(())
    }

    fn flatten_matrix(
        &mut self,
        module: &Module,
        place: PushPlace,
        name: &str,
        matrix: MatrixLayout,
        depth: usize,
    ) -> Option<()> {
        let ty = module.definition(place.ty)?;
        let column_type = module.definition(ty.arg(0))?;
        let size = layout::scalar_size(module.definition(column_type.arg(0))?)?;
        let (column_step, row_step) = if matrix.row_major {
            (size, matrix.stride)
        } else {
            (matrix.stride, size)
        };
        for column in 0..ty.arg(1).min(4) {
            for row in 0..column_type.arg(1).min(4) {
                let distance = column
                    .checked_mul(column_step)?
                    .checked_add(row.checked_mul(row_step)?)?;
                let element = PushPlace {
                    offset: place.offset.checked_add(distance)?,
                    ty: column_type.arg(0),
                };
                self.flatten(
                    module,
                    element,
                    format!("{name}[{column}][{row}]"),
                    matrix,
                    depth + 1,
                )?;
            }
        }
        Some(())
    }
}

fn member(module: &Module, ty: u32, index: u32, outer: &str) -> (String, MatrixLayout) {
    let name = module
        .name(ty, Some(index))
        .unwrap_or_else(|| format!("_m{index}"));
    let name: String = name.chars().take(MAX_NAME_CHARS).collect();
    let matrix = MatrixLayout {
        stride: module
            .decoration(ty, Some(index), Decoration::MatrixStride)
            .unwrap_or(0),
        row_major: module
            .decoration(ty, Some(index), Decoration::RowMajor)
            .is_some(),
    };
    (
        if outer.is_empty() {
            name
        } else {
            format!("{outer}.{name}")
        },
        matrix,
    )
}
