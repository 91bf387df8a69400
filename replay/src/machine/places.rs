//! What pointers point to.

use std::rc::Rc;

use rspirv::spirv::{Decoration, Op, StorageClass};

use super::{Cell, Ending, Replay, Trust};
use crate::code::{List, Scalar, Shape, Statement, Type, Types};

const MAX_PATH: usize = 64;

/// What the name of a place starts with.
#[derive(Clone, Copy)]
pub(crate) enum Base {
    /// A variable, a parameter or another value.
    Id(u32),
    /// The pointer that was loaded from that place.
    Loaded(u32),
}

/// What a pointer points to.
#[derive(Clone)]
pub(crate) struct Place {
    pub class: StorageClass,
    /// 0 behind a device address.
    pub variable: u32,
    pub ty: Rc<Type>,
    pub base: Base,
    pub base_type: Rc<Type>,
    /// The indices from the base, and before them how far a pointer was moved.
    pub path: Vec<i64>,
    pub moved_by: Option<i64>,
    /// The index that chose a descriptor.
    pub element: Option<u64>,
    /// In bytes from the start of the block, or the address.
    pub offset: Option<u64>,
    /// The first scalar in an own variable, and the base's; `None` past the end.
    pub(super) start: Option<usize>,
    pub(super) base_start: Option<usize>,
    /// Of the matrix that it is, or is in: the bytes between columns, and between rows.
    pub(super) strides: Option<(u64, u64)>,
}

impl Place {
    pub(super) fn nowhere(types: &Types) -> Self {
        Self::at(StorageClass::Generic, Base::Id(0), types.get(0))
    }

    pub(super) fn at(class: StorageClass, base: Base, ty: Rc<Type>) -> Self {
        Self {
            class,
            variable: 0,
            base_type: Rc::clone(&ty),
            ty,
            base,
            path: Vec::new(),
            moved_by: None,
            element: None,
            offset: Some(0),
            start: Some(0),
            base_start: Some(0),
            strides: None,
        }
    }

    fn advance(&mut self, stride: Option<u64>, count: i64) {
        let both = self.offset.zip(stride);
        self.offset = both.map(|(at, stride)| at.wrapping_add(stride.wrapping_mul(count as u64)));
    }
}

impl Replay<'_> {
    pub(super) fn add_place(&mut self, place: Place) -> Result<u32, Ending> {
        self.spend(2 + place.path.len() / 8)?;
        self.places.push(place);
        Ok(self.places.len() as u32 - 1)
    }

    pub(super) fn place_at_address(
        &mut self,
        ty: u32,
        base: Base,
        address: u64,
    ) -> Result<u32, Ending> {
        let (class, pointee) = self.types.pointer(ty).ok_or(Ending::Malformed)?;
        self.add_place(Place {
            offset: Some(address),
            ..Place::at(class, base, self.types.get(pointee))
        })
    }

    /// 0 for a pointer that was made in a way that is not followed.
    pub(super) fn place_of(&mut self, pointer: u32) -> Result<u32, Ending> {
        match self.scalar(pointer)? {
            cell if cell.place == 0 && cell.scalar == Scalar::Address => {
                self.place_at_address(self.types.id_of(pointer), Base::Id(pointer), cell.bits)
            }
            cell => Ok(cell.place),
        }
    }

    pub(super) fn access_chain(&mut self, it: &Statement) -> Result<Vec<Cell>, Ending> {
        let mut inputs = Vec::from_iter(self.operands(it)?.iter().map(|it| it[0]));
        let base = self.place_of(it.inst.arg(0))?;
        let (mut pointer, mut indices) = inputs
            .split_first()
            .map(|(a, b)| (*a, b))
            .ok_or(Ending::Malformed)?;
        let mut place = self.places[base as usize].clone();
        if matches!(it.op(), Op::PtrAccessChain | Op::InBoundsPtrAccessChain) {
            let by = indices.split_off_first().ok_or(Ending::Malformed)?.signed();
            let stride = self.decoration(
                self.types.id_of(it.inst.arg(0)),
                None,
                Decoration::ArrayStride,
            );
            place.advance(stride, by);
            place.moved_by = Some(by).filter(|_| place.path.is_empty());
            place.start = place.start.filter(|_| by == 0);
        }
        if base != 0 {
            for index in indices {
                self.step_into(&mut place, index.signed())
                    .ok_or(Ending::Malformed)?;
            }
        }
        if pointer.scalar == Scalar::Address {
            let distance = place.offset.map(|it| it.wrapping_sub(pointer.bits));
            // Drivers disagree on the sign of a large index, and may multiply in 32 bits.
            let is_plain = distance.is_some_and(|it| it < 1 << 31) && place.strides.is_none();
            let trust = if is_plain { Trust::Exact } else { Trust::Loose };
            pointer = Cell::new(pointer.scalar, place.offset.unwrap_or(0), trust);
        } else {
            // Constants choose members, and say nothing of what went wrong.
            inputs.retain(|it| it.node != 0 || it.trust != Trust::Exact);
            pointer.bits = inputs.iter().map(|it| it.bits).max().unwrap_or(0);
        }
        pointer.place = if base == 0 { 0 } else { self.add_place(place)? };
        Ok(vec![match inputs.is_empty() {
            true => pointer,
            false => self.derive(pointer, &inputs),
        }])
    }

    pub(super) fn decoration(&self, id: u32, member: Option<u32>, kind: Decoration) -> Option<u64> {
        self.code.module.decoration(id, member, kind).map(u64::from)
    }

    pub(crate) fn step_into(&self, place: &mut Place, index: i64) -> Option<()> {
        let whole = Rc::clone(&place.ty);
        let part = match whole.is_opaque() {
            true => &whole,
            false => whole.part(index as u64)?,
        };
        let scalar_bytes = u64::from(part.scalar().width() / 8);
        let picks_descriptor = place.path.is_empty()
            && !matches!(whole.shape, Shape::Struct(_))
            && self.is_decorated(place.variable, Decoration::Binding);
        match whole.shape {
            _ if picks_descriptor => place.element = Some(index as u64),
            Shape::Struct(_) => {
                let of_member = |kind| self.decoration(whole.id, Some(index as u32), kind);
                place.advance(of_member(Decoration::Offset), 1);
                place.strides = of_member(Decoration::MatrixStride).map(|stride| {
                    match of_member(Decoration::RowMajor) {
                        Some(_) => (scalar_bytes, stride),
                        None => (stride, scalar_bytes),
                    }
                });
            }
            Shape::List(List::Array, ..) => {
                place.advance(
                    self.decoration(whole.id, None, Decoration::ArrayStride),
                    index,
                );
            }
            Shape::List(List::Matrix, ..) => place.advance(place.strides.map(|it| it.0), index),
            _ => place.advance(Some(place.strides.map_or(scalar_bytes, |it| it.1)), index),
        }
        place.start = (place.start.zip(whole.start_of(index as u64))).map(|(a, b)| a + b);
        place.ty = Rc::clone(part);
        place.path.push(index);
        (place.path.len() <= MAX_PATH).then_some(())
    }
}
