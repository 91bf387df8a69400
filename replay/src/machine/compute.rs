//! Applies an operation to values.

use rspirv::spirv::{Decoration, Op};

use super::{Cell, Ending, Replay, Trust, Value};
use crate::arithmetic::{Integers, Matrix, Operation, overflows};
use crate::code::{Scalar, Statement};

/// Each operand's component of that number. A scalar stands for all.
fn lane(operands: &[Value], at: usize) -> Vec<Cell> {
    let component = |it: &Value| *it.get(at).unwrap_or(&it[0]);
    operands.iter().take(4).map(component).collect()
}

fn integers(lane: &[Cell]) -> Integers {
    let operand = |at| {
        lane.get(at)
            .map_or((0, 64), |it: &Cell| (it.bits, it.scalar.width()))
    };
    Integers(std::array::from_fn(operand))
}

impl Replay<'_> {
    pub(super) fn compute(&mut self, it: &Statement) -> Result<Vec<Cell>, Ending> {
        let mut cells = self.blank(it.result_type(), Trust::Unknown)?;
        let operands = self.operands(it)?;
        let ty = self.types.get(it.result_type());
        let is_move = matches!(it.operation, Some(Operation::Move(_)));
        let is_foreign = |it: &Value| it[0].scalar == Scalar::Opaque;
        if operands.is_empty() || operands.len() < it.ids.len() {
            return Err(Ending::Malformed);
        } else if ty.size.is_none()
            || !is_move && (ty.is_opaque() || operands.iter().any(is_foreign))
        {
            return Ok(cells);
        }
        let half = cells.len().div_ceil(2);
        let loose = |cell: &Cell, number| Cell::of_number(cell.scalar, number, Trust::Loose);
        match it.operation.ok_or(Ending::Malformed)? {
            Operation::Move(op) => return self.rearrange(op, it, &operands, cells),
            Operation::Integer(function) => {
                for (at, cell) in cells.iter_mut().enumerate() {
                    let lane = lane(&operands, at);
                    let bits = function(&integers(&lane));
                    let trust = self.trust_in(it, &lane, bits.is_some());
                    *cell = self.derive(Cell::new(cell.scalar, bits.unwrap_or(0), trust), &lane);
                }
            }
            Operation::Extended(function) => {
                for (at, cell) in cells.iter_mut().enumerate() {
                    let lane = lane(&operands, at % half);
                    let bits = <[u64; 2]>::from(function(&integers(&lane)))[at / half];
                    let trust = self.trust_in(it, &lane, true);
                    *cell = self.derive(Cell::new(cell.scalar, bits, trust), &lane);
                }
            }
            Operation::Float(function) => {
                let number = |cell: &Cell| match it.op() {
                    Op::ConvertUToF => cell.bits as f64,
                    _ => cell.number(),
                };
                for (at, cell) in cells.iter_mut().enumerate() {
                    let lane = lane(&operands, at);
                    let [x, y, z] = std::array::from_fn(|at| lane.get(at).map_or(0.0, number));
                    *cell = self.derive(loose(cell, function(x, y, z)), &lane);
                }
            }
            Operation::Split(function) => {
                let (own, pointer) = (cells.len(), it.ids.get(1));
                if let Some(pointer) = pointer {
                    let pointee = self.types.pointer(self.types.id_of(*pointer));
                    cells.extend(self.blank(pointee.map_or(0, |it| it.1), Trust::Unknown)?);
                }
                let half = cells.len().div_ceil(2);
                for (at, cell) in cells.iter_mut().enumerate() {
                    let lane = lane(&operands[..1], at % half);
                    let number = <[f64; 2]>::from(function(lane[0].number()))[at / half];
                    *cell = self.derive(loose(cell, number), &lane);
                }
                if let Some(pointer) = pointer {
                    self.store(*pointer, cells.split_off(own))?;
                }
            }
            Operation::Unpack(function) => {
                let word = operands[0][0];
                for (at, cell) in (0..).zip(&mut cells) {
                    *cell = self.derive(loose(cell, function(word.bits as u32, at)), &[word]);
                }
            }
            Operation::Linear(function) => {
                let matrix = |(value, id): (&Value, &u32)| Matrix {
                    values: value.iter().map(Cell::number).collect(),
                    rows: self.types.of(*id).rows(),
                };
                let matrices = Vec::from_iter(operands.iter().zip(&it.ids).map(matrix));
                let inputs = operands.concat();
                self.spend(inputs.len() * cells.len() / 8)?;
                let numbers = function(&matrices).filter(|it| it.len() == cells.len());
                for (cell, number) in cells.iter_mut().zip(numbers.ok_or(Ending::Malformed)?) {
                    *cell = self.derive(loose(cell, number), &inputs);
                }
            }
        }
        Ok(cells)
    }

    /// In one component of an integer operation.
    fn trust_in(&mut self, it: &Statement, lane: &[Cell], is_defined: bool) -> Trust {
        let promises = |kind| self.is_decorated(it.result(), kind);
        let wraps =
            |kind, as_signed| promises(kind) && overflows(it.op(), &integers(lane), as_signed);
        if !is_defined {
            let divides = matches!(
                it.op(),
                Op::UDiv | Op::SDiv | Op::UMod | Op::SRem | Op::SMod
            );
            let is_remainder = matches!(it.op(), Op::SRem | Op::SMod);
            // A compiler may take it that nothing is ever divided by zero.
            self.is_in_doubt |= divides && (!is_remainder || lane.iter().any(|it| it.bits == 0));
            Trust::Undefined
        } else if wraps(Decoration::NoSignedWrap, true) || wraps(Decoration::NoUnsignedWrap, false)
        {
            self.is_in_doubt = true;
            Trust::Loose
        } else if promises(Decoration::RelaxedPrecision) && lane.iter().any(Cell::exceeds_16_bits) {
            Trust::Loose
        } else {
            Trust::Exact
        }
    }
}
