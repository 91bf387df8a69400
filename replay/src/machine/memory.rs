//! Pointers, and the variables that only this invocation writes.

use std::rc::Rc;

use crashtrace_shaderdb::reader::Instruction;
use rspirv::spirv::{BuiltIn, Decoration, Op, StorageClass};

use super::{Cell, Ending, Event, NodeKind, Replay, Trust};
use crate::code::{List, Scalar, Shape, Statement, Type, Types};

/// A store to part of a variable up to this size shows all of it.
const MAX_SHOWN_WHOLE: usize = 64;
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
    start: Option<usize>,
    base_start: Option<usize>,
    /// Of the matrix that it is, or is in: the bytes between columns, and between rows.
    strides: Option<(u64, u64)>,
}

impl Place {
    pub(super) fn nowhere(types: &Types) -> Self {
        Self::at(StorageClass::Generic, Base::Id(0), types.get(0))
    }

    fn at(class: StorageClass, base: Base, ty: Rc<Type>) -> Self {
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
}

impl Replay<'_> {
    fn add_place(&mut self, place: Place) -> Result<u32, Ending> {
        self.spend(2 + place.path.len() / 8)?;
        self.places.push(place);
        Ok(self.places.len() as u32 - 1)
    }

    fn place_at_address(&mut self, ty: u32, base: Base, address: u64) -> Result<u32, Ending> {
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

    pub(super) fn declare_variable(&mut self, it: Instruction<'_>) -> Result<(), Ending> {
        let id = it.result.unwrap_or(0);
        let mut pointer = Cell::default();
        if let Some((class, pointee)) = self.types.pointer(it.result_type.unwrap_or(0)) {
            let ty = self.types.get(pointee);
            let is_kept = self.code.is_own(class) && ty.size.is_some();
            pointer.place = self.add_place(Place {
                variable: id,
                ..Place::at(class, Base::Id(id), ty)
            })?;
            if is_kept {
                let mut cells = self.blank(pointee, Trust::Undefined)?;
                let node = self
                    .trace(cells[0], NodeKind::Unset(pointer.place), &[])
                    .node;
                cells.iter_mut().for_each(|it| it.node = node);
                self.variables.insert(id, cells);
            }
        }
        self.values.insert(id, [pointer].into());
        match it.args.get(1).filter(|_| self.variables.contains_key(&id)) {
            Some(initial) => self.store(id, self.value(*initial)?.to_vec()),
            None => Ok(()),
        }
    }

    /// Inside a function, what a parameter points to goes by the parameter's name.
    pub(super) fn rebased(&mut self, mut pointer: Cell, parameter: u32) -> Result<Cell, Ending> {
        let place = &self.places[pointer.place as usize];
        if pointer.place != 0 && self.code.is_own(place.class) {
            pointer.place = self.add_place(Place {
                base: Base::Id(parameter),
                base_type: Rc::clone(&place.ty),
                base_start: place.start,
                path: Vec::new(),
                ..place.clone()
            })?;
            self.show(pointer.place)?;
        }
        Ok(pointer)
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
            if inputs.is_empty() {
                pointer.place = if base == 0 { 0 } else { self.add_place(place)? };
                return Ok(vec![pointer]);
            }
        }
        pointer.place = if base == 0 { 0 } else { self.add_place(place)? };
        Ok(vec![self.derive(pointer, &inputs)])
    }

    fn decoration(&self, id: u32, member: Option<u32>, kind: Decoration) -> Option<u64> {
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

    fn is_own(&self, pointer: u32) -> bool {
        let class = self.types.pointer(self.types.id_of(pointer));
        class.is_some_and(|it| self.code.is_own(it.0))
    }

    pub(super) fn load(&mut self, it: &Statement) -> Result<Vec<Cell>, Ending> {
        let pointer = it.inst.arg(0);
        let mut cells = match self.is_own(pointer) && self.log.parts_of(it).is_none() {
            true => self.load_own(pointer, it.result_type())?,
            false => self.supply(it)?,
        };
        let place = self.place_of(pointer)?;
        if let [cell] = &mut cells[..]
            && cell.scalar == Scalar::Address
        {
            cell.place = self.place_at_address(it.result_type(), Base::Loaded(place), cell.bits)?;
        }
        // A debug build may load it only to show it, and then no log has it.
        let built_in = self.decoration(pointer, None, Decoration::BuiltIn);
        if it.site.is_none() && built_in == Some(BuiltIn::GlobalInvocationId as u64) {
            for (cell, id) in cells.iter_mut().zip(&self.finding.invocation) {
                *cell = Cell::new(cell.scalar, (*id).into(), Trust::Exact);
            }
        }
        Ok(cells)
    }

    fn load_own(&mut self, pointer: u32, ty: u32) -> Result<Vec<Cell>, Ending> {
        let (at, size) = (self.scalar(pointer)?, self.types.get(ty).size.unwrap_or(1));
        let place = &self.places[at.place as usize];
        let Some(variable) = self.variables.get(&place.variable) else {
            return self.blank(ty, Trust::Unknown);
        };
        match place
            .start
            .and_then(|start| variable.get(start..start + size))
        {
            Some(cells) => {
                let mut cells = Vec::from_iter(cells.iter().map(|it| it.at_best(at.trust)));
                // It is known by a parameter's name here, or a computed index has chosen it.
                if at.node != 0 || !matches!(place.base, Base::Id(id) if id == place.variable) {
                    for (number, cell) in (0..).zip(&mut cells) {
                        let parents = [cell.node, at.node, 0];
                        *cell = self.trace(*cell, NodeKind::Stored(at.place, number), &[]);
                        self.nodes[cell.node as usize].parents = parents;
                    }
                }
                Ok(cells)
            }
            None => {
                self.is_in_doubt = true;
                self.blank(ty, Trust::Undefined)
            }
        }
    }

    pub(super) fn copy_memory(&mut self, target: u32, source: u32) -> Result<(), Ending> {
        let ty = self
            .types
            .pointer(self.types.id_of(source))
            .map_or(0, |it| it.1);
        let cells = match self.is_own(source) {
            true => self.load_own(source, ty)?,
            false => self.blank(ty, Trust::Unknown)?,
        };
        self.store(target, cells)
    }

    /// For an instruction that is not understood, and may write through any pointer that it gets.
    pub(super) fn forget_pointees(&mut self, it: &Statement) -> Result<(), Ending> {
        for &pointer in &it.ids {
            if let Some((_, ty)) = self.types.pointer(self.types.id_of(pointer))
                && self.is_own(pointer)
            {
                let cells = self.blank(ty, Trust::Unknown)?;
                self.store(pointer, cells)?;
            }
        }
        Ok(())
    }

    pub(super) fn store(&mut self, pointer: u32, mut cells: Vec<Cell>) -> Result<(), Ending> {
        self.spend(cells.len())?;
        let (at, index) = (self.scalar(pointer)?, self.place_of(pointer)?);
        let place = &self.places[index as usize];
        let (class, id, start) = (place.class, place.variable, place.start);
        if !self.is_own(pointer) || class == StorageClass::Output {
            self.events.push(Event::Wrote(index, cells[..].into()));
        }
        if !self.is_own(pointer) {
            // A compiler may hand it on to a later load.
            self.is_in_doubt |= cells.iter().any(|it| it.trust == Trust::Undefined);
            return Ok(());
        }
        self.relax(id, &mut cells);
        for (number, cell) in (0..).zip(&mut cells) {
            *cell = self.trace(
                cell.at_best(at.trust),
                NodeKind::Stored(index, number),
                &[*cell],
            );
        }
        let Some(variable) = self.variables.get_mut(&id) else {
            self.is_in_doubt |= index == 0;
            return Ok(());
        };
        let target = start.and_then(|start| variable.get_mut(start..start + cells.len()));
        match target {
            Some(target) if at.has_value() => target.copy_from_slice(&cells),
            None if at.has_value() => self.is_in_doubt = true,
            _ => {
                variable
                    .iter_mut()
                    .for_each(|it| *it = it.at_best(at.trust));
                let size = variable.len();
                self.is_in_doubt = true;
                self.spend(size)?;
            }
        }
        self.show(index)
    }

    /// Notes what is now at the place, or in the whole of its base if that is small.
    fn show(&mut self, mut index: u32) -> Result<(), Ending> {
        let place = self.places[index as usize].clone();
        let is_small = place.base_type.size.is_some_and(|it| it <= MAX_SHOWN_WHOLE);
        if is_small && !place.path.is_empty() {
            index = self.add_place(Place {
                ty: Rc::clone(&place.base_type),
                start: place.base_start,
                path: Vec::new(),
                ..place
            })?;
        }
        let place = &self.places[index as usize];
        let variable = self.variables.get(&place.variable);
        let cells = || variable?.get(place.start?..)?.get(..place.ty.size?);
        if let Some(cells) = cells() {
            let size = cells.len();
            self.events.push(Event::Changed(index, cells.into()));
            self.spend(size)?;
        }
        Ok(())
    }
}

impl Place {
    fn advance(&mut self, stride: Option<u64>, count: i64) {
        let both = self.offset.zip(stride);
        self.offset = both.map(|(at, stride)| at.wrapping_add(stride.wrapping_mul(count as u64)));
    }
}
