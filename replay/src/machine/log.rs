//! Takes values from the log.

use crashtrace_dump::Recording;
use crashtrace_shaderdb::Site;
use crashtrace_shaderdb::reader::opcode_name;
use rspirv::spirv::{Decoration, Op, StorageClass};
use rustc_hash::FxHashMap;

use super::{Cell, Ending, Event, NodeKind, Replay, Trust};
use crate::code::{Scalar, Statement};

pub(super) struct Log<'m> {
    recording: &'m Recording,
    /// The scalars of each instruction's result that it has.
    parts: FxHashMap<Site, &'m [u32]>,
    used: usize,
}

impl<'m> Log<'m> {
    pub fn new(recording: &'m Recording) -> Self {
        let entry = |listed: &'m Vec<u32>| {
            let (&[function, instruction], parts) = listed.split_first_chunk()?;
            let site = Site {
                function,
                instruction,
            };
            Some((site, parts))
        };
        Self {
            parts: recording.sites.iter().filter_map(entry).collect(),
            recording,
            used: 0,
        }
    }

    pub fn parts_of(&self, it: &Statement) -> Option<&'m [u32]> {
        self.parts.get(&it.site?).copied()
    }

    pub fn is_used_up(&self) -> bool {
        self.used == self.recording.length as usize
    }

    pub fn take(&mut self, scalar: Scalar, trust: Trust) -> Result<Cell, Ending> {
        let count = scalar.width().div_ceil(32) as usize;
        let Some(words) = self.recording.words.get(self.used..self.used + count) else {
            return Err(match self.recording.ends_early() {
                true => Ending::LogEnded,
                false => Ending::Strayed,
            });
        };
        self.used += count;
        let bits = (words.iter().rev()).fold(0, |high, word| high << 32 | u64::from(*word));
        match scalar == Scalar::Bool && bits > 1 {
            true => Err(Ending::Strayed),
            false => Ok(Cell::from_guard(scalar, bits, trust)),
        }
    }
}

impl Replay<'_> {
    /// A result that is not computed: from the log as far as that has it.
    pub(super) fn supply(&mut self, it: &Statement) -> Result<Vec<Cell>, Ending> {
        let operands = self.operands(it)?;
        let inputs = Vec::from_iter(operands.iter().flat_map(|it| it.iter().take(4).copied()));
        let inputs = &inputs[..inputs.len().min(16)];
        let mut cells = self.blank(it.result_type(), Trust::Unknown)?;
        let reads = it.op() == Op::Load || is_atomic(it);
        let place = if reads {
            self.place_of(it.inst.arg(0))?
        } else {
            0
        };
        let is_from_floats = !cells[0].scalar.is_float() && !reads && {
            inputs.first().is_some_and(|it| it.scalar.is_float())
        };
        let parts = self.log.parts_of(it).unwrap_or_default();
        self.spend(parts.len() * (1 + inputs.len() / 4))?;
        // A compiler that sees an undefined operand may give the result another value at each use.
        let given = || operands.iter().flat_map(|it| it.iter());
        let is_tainted = given().any(|it| {
            it.trust == Trust::Undefined || !it.has_value() && it.scalar != Scalar::Opaque
        });
        self.is_in_doubt |= given().any(|it| it.trust == Trust::Undefined);
        let is_loose =
            is_from_floats || is_tainted || reads_other_lane(it) || self.may_be_unwritten(place);
        let trust = if is_loose { Trust::Loose } else { Trust::Exact };
        for &number in parts {
            let cell = cells.get_mut(number as usize).ok_or(Ending::Strayed)?;
            let taken = self.log.take(cell.scalar, trust)?;
            *cell = match (reads, is_from_floats) {
                (true, _) => self.trace(taken, NodeKind::Read(place, number), &[]),
                (_, true) => {
                    let lane = operands.iter().filter_map(|it| it.get(number as usize));
                    self.trace(taken, NodeKind::Computed, lane.take(4))
                }
                _ => self.trace(taken, NodeKind::Supplied, &[]),
            };
        }
        if is_from_floats && !parts.is_empty() {
            self.is_in_doubt |= inputs
                .iter()
                .any(|cell| is_unruly(it.op(), cell, &cells[0]));
        }
        if cells[0].scalar == Scalar::Opaque {
            // A handle leads back to the index that chose it.
            let handles = || inputs.iter().filter(|it| it.scalar == Scalar::Opaque);
            cells[0].bits = handles().map(|it| it.bits).max().unwrap_or(0);
            cells[0] = self.trace(cells[0], NodeKind::Computed, handles());
        } else if reads && !parts.is_empty() {
            self.events.push(Event::Read(place, cells[..].into()));
        }
        if is_atomic(it) && it.op() != Op::AtomicLoad {
            let stored = self.blank(it.result_type(), Trust::Unknown)?;
            self.events.push(Event::Wrote(place, stored.into()));
        }
        Ok(cells)
    }

    /// A compiler may give an input that the stage before never wrote another value at each use.
    fn may_be_unwritten(&self, place: u32) -> bool {
        let place = &self.places[place as usize];
        place.class == StorageClass::Input
            && self.finding.stage != crashtrace_dump::ShaderStage::Vertex
            && !self.is_decorated(place.variable, Decoration::BuiltIn)
    }
}

fn is_atomic(it: &Statement) -> bool {
    opcode_name(it.inst.opcode.into()).starts_with("Atomic")
}

/// The result is undefined if that invocation is not active, which a replay cannot know.
fn reads_other_lane(it: &Statement) -> bool {
    let name = opcode_name(it.inst.opcode.into());
    let picks = [
        "Shuffle",
        "Broadcast",
        "QuadSwap",
        "Rotate",
        "ReadInvocation",
    ];
    picks.iter().any(|it| name.contains(it)) && !name.ends_with("First")
}

/// With such an operand, a compiler may log one result and use another.
fn is_unruly(op: Op, operand: &Cell, result: &Cell) -> bool {
    let (number, range) = (operand.number(), 2f64.powi(result.scalar.width() as i32));
    !operand.has_value()
        || !number.is_finite()
        || match op {
            Op::ConvertFToU => !(0.0..range).contains(&number),
            Op::ConvertFToS => number.abs() >= range / 2.0,
            _ => false,
        }
}
