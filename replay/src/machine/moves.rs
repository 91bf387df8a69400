//! Operations that move scalars or bits. A scalar that is only moved keeps its node.

use rspirv::spirv::Op;

use super::{Cell, Ending, NodeKind, Replay, Trust, Value};
use crate::code::{Scalar, Statement};

impl Replay<'_> {
    /// `blank` is the result with nothing known.
    pub(super) fn rearrange(
        &mut self,
        op: Op,
        it: &Statement,
        operands: &[Value],
        blank: Vec<Cell>,
    ) -> Result<Vec<Cell>, Ending> {
        let (size, source) = (blank.len(), self.types.of(it.ids[0]));
        let copies = matches!(op, Op::CopyObject | Op::Select);
        let is_foreign = self.types.get(it.result_type()).is_opaque() && op != Op::CompositeExtract;
        if !copies && is_foreign || source.size.is_none() || !copies && source.is_opaque() {
            return Ok(blank);
        }
        self.spend(operands.iter().map(|it| it.len()).sum::<usize>() / 4)?;
        let cells = self.moved(op, it, operands, blank);
        cells.filter(|it| it.len() == size).ok_or(Ending::Malformed)
    }

    fn moved(
        &mut self,
        op: Op,
        it: &Statement,
        operands: &[Value],
        mut blank: Vec<Cell>,
    ) -> Option<Vec<Cell>> {
        let path = |from| it.inst.args_from(from).iter().map(|it| u64::from(*it));
        let undefined = Cell::new(blank[0].scalar, 0, Trust::Undefined);
        Some(match (op, operands) {
            (Op::CopyObject | Op::CopyLogical | Op::ExpectKHR, [value, ..]) => value.to_vec(),
            (Op::CompositeConstruct, _) => operands.concat(),
            (Op::CompositeConstructReplicateEXT, [part]) => part.repeat(blank.len() / part.len()),
            (Op::CompositeExtract, [whole]) => {
                (whole.get(self.types.of(it.ids[0]).range_of(path(1))?)?).to_vec()
            }
            (Op::CompositeInsert, [part, whole]) => {
                let range = self.types.of(it.ids[1]).range_of(path(2))?;
                [whole.get(..range.start)?, part, whole.get(range.end..)?].concat()
            }
            (Op::VectorShuffle, [first, second]) => {
                let both = [&first[..], second].concat();
                path(2)
                    .map(|at| *both.get(at as usize).unwrap_or(&undefined))
                    .collect()
            }
            (Op::VectorExtractDynamic, [vector, index]) => {
                let picked = vector.get(index[0].bits as usize).unwrap_or(&undefined);
                vec![picked.at_best(index[0].trust)]
            }
            (Op::VectorInsertDynamic, [vector, part, index]) => {
                let Some(at) = Some(index[0].bits as usize).filter(|it| *it < vector.len()) else {
                    return Some(vec![undefined; blank.len()]);
                };
                let cells = [&vector[..at], part, &vector[at + 1..]].concat();
                cells.iter().map(|it| it.at_best(index[0].trust)).collect()
            }
            (Op::Select, [conditions, first, second]) => {
                let pick = |at: usize| {
                    let condition = conditions.get(at).unwrap_or(&conditions[0]);
                    let side = if condition.bits != 0 { first } else { second };
                    let picked = side.get(at)?.at_best(condition.trust);
                    // A constant leads nowhere, but the condition that chose it does.
                    Some(match picked.node == 0 && picked.place == 0 {
                        true => self.trace(picked, NodeKind::Computed, [condition]),
                        false => picked,
                    })
                };
                (0..blank.len()).map(pick).collect::<Option<_>>()?
            }
            (Op::Transpose, [matrix]) => {
                let rows = self.types.of(it.ids[0]).rows();
                let row = |row| matrix.iter().skip(row).step_by(rows).copied();
                (0..rows).flat_map(row).collect()
            }
            (Op::Any | Op::All, [vector]) => {
                let is_all = op == Op::All;
                let holds = vector.iter().any(|it| (it.bits != 0) != is_all) != is_all;
                vec![self.derive(Cell::new(Scalar::Bool, holds.into(), Trust::Exact), vector)]
            }
            (Op::Bitcast, [source]) => {
                let (from, to) = (source[0].scalar.width(), blank[0].scalar.width());
                for (at, cell) in (0..).zip(&mut blank) {
                    let first = (at * to / from) as usize;
                    let parts = source.get(first..first + to.div_ceil(from) as usize)?;
                    let join = |high: u64, it: &Cell| high.wrapping_shl(from) | it.bits;
                    let bits = parts.iter().rev().fold(0, join) >> (at * to % from);
                    *cell = self.derive(Cell::new(cell.scalar, bits, Trust::Exact), parts);
                }
                blank
            }
            _ => return None,
        })
    }
}
