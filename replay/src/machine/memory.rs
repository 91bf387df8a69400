//! Loads and stores, and the variables that only this invocation writes.

use std::rc::Rc;

use crashtrace_shaderdb::reader::Instruction;
use rspirv::spirv::{BuiltIn, Decoration, StorageClass};

use super::{Base, Cell, Ending, Event, NodeKind, Place, Replay, Trust};
use crate::code::{Scalar, Statement};

/// A store to part of a variable up to this size shows all of it.
const MAX_SHOWN_WHOLE: usize = 64;

impl Replay<'_> {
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
        match target.filter(|_| at.has_value()) {
            Some(target) => target.copy_from_slice(&cells),
            None => self.is_in_doubt = true,
        }
        // The GPU may have written another element.
        if at.trust != Trust::Exact {
            (variable.iter_mut()).for_each(|it| *it = it.at_best(at.trust));
            let size = variable.len();
            self.spend(size / 8)?;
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
