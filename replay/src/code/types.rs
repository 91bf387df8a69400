//! Types as trees whose leaves are scalars. A value is the list of its scalars, in order.

use std::rc::Rc;

use crashtrace_shaderdb::reader::{Instruction, Reader};
use rspirv::spirv::{Op, StorageClass};
use rustc_hash::FxHashMap;

/// No value has more scalars.
const MAX_SIZE: usize = 1 << 16;
const MAX_DEPTH: u32 = 32;

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub(crate) enum Scalar {
    Bool,
    Int {
        width: u32,
        signed: bool,
    },
    Float {
        width: u32,
    },
    /// A pointer into a buffer by its device address.
    Address,
    /// Any other pointer, a handle, or a type that is not known here.
    #[default]
    Opaque,
}

impl Scalar {
    pub fn width(self) -> u32 {
        match self {
            Self::Bool => 1,
            Self::Int { width, .. } | Self::Float { width } => width,
            Self::Address | Self::Opaque => 64,
        }
    }

    pub fn is_float(self) -> bool {
        matches!(self, Self::Float { .. })
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum List {
    Vector,
    Matrix,
    Array,
}

pub(crate) enum Shape {
    Scalar(Scalar),
    /// With no count where only the run tells it.
    List(List, Rc<Type>, Option<u64>),
    /// Each member with the number of its first scalar.
    Struct(Vec<(Rc<Type>, usize)>),
}

pub(crate) struct Type {
    pub id: u32,
    pub shape: Shape,
    /// How many scalars it has: at least 1. `None` if that is not known, or too many.
    pub size: Option<usize>,
    depth: u32,
}

impl Type {
    fn new(id: u32, shape: Shape) -> Rc<Self> {
        let (size, depth) = match &shape {
            Shape::Scalar(_) => (Some(1), 0),
            Shape::List(_, element, count) => {
                let count = count.and_then(|it| usize::try_from(it).ok());
                let both = element.size.zip(count.filter(|it| *it > 0));
                (both.map(|(a, b)| a.saturating_mul(b)), element.depth + 1)
            }
            Shape::Struct(members) => {
                let add = |sum: usize, it: &(Rc<Self>, _)| Some(sum.saturating_add(it.0.size?));
                let deepest = members.iter().map(|it| it.0.depth).max();
                (members.iter().try_fold(0, add), deepest.unwrap_or(0) + 1)
            }
        };
        match depth > MAX_DEPTH || size == Some(0) {
            true => Self::new(id, Shape::Scalar(Scalar::Opaque)),
            false => Rc::new(Self {
                id,
                shape,
                size: size.filter(|it| *it <= MAX_SIZE),
                depth,
            }),
        }
    }

    /// A member or an element, even one past the end.
    pub fn part(&self, index: u64) -> Option<&Rc<Self>> {
        match &self.shape {
            Shape::Scalar(_) => None,
            Shape::List(_, element, _) => Some(element),
            Shape::Struct(members) => Some(&members.get(usize::try_from(index).ok()?)?.0),
        }
    }

    /// The number of that part's first scalar; `None` past the end.
    pub fn start_of(&self, index: u64) -> Option<usize> {
        self.size?;
        match &self.shape {
            Shape::Scalar(_) => None,
            Shape::List(_, element, count) if index < (*count)? => {
                Some(index as usize * element.size?)
            }
            Shape::List(..) => None,
            Shape::Struct(members) => Some(members.get(usize::try_from(index).ok()?)?.1),
        }
    }

    /// The scalars of the part that the indices lead to.
    pub fn range_of(&self, path: impl IntoIterator<Item = u64>) -> Option<std::ops::Range<usize>> {
        let (mut ty, mut start) = (self, 0);
        for index in path {
            (ty, start) = (ty.part(index)?, start + ty.start_of(index)?);
        }
        Some(start..start + ty.size?)
    }

    /// The indices that lead to the scalar of that number, and its type.
    pub fn path_to(&self, mut number: usize) -> (Vec<u32>, &Self) {
        let (mut ty, mut path) = (self, Vec::new());
        loop {
            let index = match &ty.shape {
                Shape::Scalar(_) => return (path, ty),
                Shape::List(_, element, _) => number / element.size.unwrap_or(1),
                Shape::Struct(members) => members.partition_point(|it| it.1 <= number) - 1,
            };
            number -= ty.start_of(index as u64).unwrap_or(0);
            path.push(index as u32);
            match ty.part(index as u64) {
                Some(part) => ty = part,
                None => return (path, ty),
            }
        }
    }

    /// Its first one, which in a vector or a matrix is like all others.
    pub fn scalar(&self) -> Scalar {
        match &self.shape {
            Shape::Scalar(scalar) => *scalar,
            _ => self.part(0).map_or(Scalar::Opaque, |it| it.scalar()),
        }
    }

    pub fn scalars(&self) -> Vec<Scalar> {
        match &self.shape {
            _ if self.size.is_none() => vec![Scalar::Opaque],
            Shape::Scalar(scalar) => vec![*scalar],
            Shape::List(_, element, count) => element.scalars().repeat(count.unwrap_or(1) as usize),
            Shape::Struct(members) => members.iter().flat_map(|it| it.0.scalars()).collect(),
        }
    }

    /// 1 for a scalar.
    pub fn depth(&self) -> usize {
        self.depth as usize + 1
    }

    pub fn is_aggregate(&self) -> bool {
        matches!(self.shape, Shape::Struct(_) | Shape::List(List::Array, ..))
    }

    pub fn is_opaque(&self) -> bool {
        matches!(self.shape, Shape::Scalar(Scalar::Opaque))
    }

    /// Of a matrix; for anything else, its size.
    pub fn rows(&self) -> usize {
        match &self.shape {
            Shape::List(List::Matrix, column, _) => column.size.unwrap_or(1),
            _ => self.size.unwrap_or(1),
        }
    }
}

pub(crate) struct Types<'m> {
    module: Reader<'m>,
    declared: FxHashMap<u32, Rc<Type>>,
}

impl<'m> Types<'m> {
    pub fn new(module: Reader<'m>) -> Self {
        Self {
            module,
            declared: FxHashMap::default(),
        }
    }

    /// Takes the module's declarations in order. `length` gives the value of a constant.
    pub fn declare(&mut self, it: Instruction<'_>, length: impl Fn(u32) -> Option<u64>) {
        let list = |kind, count| Shape::List(kind, self.get(it.arg(0)), count);
        let shape = match (it.op, it.args) {
            (Some(Op::TypeBool), _) => Shape::Scalar(Scalar::Bool),
            (Some(Op::TypeInt), &[width @ (8 | 16 | 32 | 64), signed]) => {
                let signed = signed != 0;
                Shape::Scalar(Scalar::Int { width, signed })
            }
            (Some(Op::TypeFloat), &[width @ (16 | 32 | 64)]) => {
                Shape::Scalar(Scalar::Float { width })
            }
            (Some(Op::TypeVector), &[_, count]) => list(List::Vector, Some(count.into())),
            (Some(Op::TypeMatrix), &[_, count]) => list(List::Matrix, Some(count.into())),
            (Some(Op::TypeArray), &[_, count]) => list(List::Array, length(count)),
            (Some(Op::TypeRuntimeArray), _) => list(List::Array, None),
            (Some(Op::TypeStruct), members) => {
                let mut end = 0usize;
                let member = |id: &u32| {
                    let (ty, start) = (self.get(*id), end);
                    end = end.saturating_add(ty.size.unwrap_or(1));
                    (ty, start)
                };
                Shape::Struct(members.iter().map(member).collect())
            }
            _ => return,
        };
        let id = it.result.unwrap_or(0);
        self.declared.entry(id).or_insert(Type::new(id, shape));
    }

    /// A pointer may be used before it is declared.
    pub fn get(&self, id: u32) -> Rc<Type> {
        let other = || match self.pointer(id) {
            Some((StorageClass::PhysicalStorageBuffer, _)) => Scalar::Address,
            _ => Scalar::Opaque,
        };
        let declared = self.declared.get(&id).cloned();
        declared.unwrap_or_else(|| Type::new(id, Shape::Scalar(other())))
    }

    /// The type of a value.
    pub fn of(&self, value: u32) -> Rc<Type> {
        self.get(self.id_of(value))
    }

    pub fn id_of(&self, value: u32) -> u32 {
        let definition = self.module.definition(value);
        definition.and_then(|it| it.result_type).unwrap_or(0)
    }

    /// The class and the id of the pointee, of a pointer's type.
    pub fn pointer(&self, ty: u32) -> Option<(StorageClass, u32)> {
        let pointer = self
            .module
            .definition(ty)
            .filter(|it| it.is(Op::TypePointer))?;
        Some((StorageClass::from_u32(pointer.arg(0))?, pointer.arg(1)))
    }
}
