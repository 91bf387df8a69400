//! Scalars, how far each can be trusted, and where it came from.

use std::rc::Rc;

use crate::arithmetic::{float_bits, float_value, masked, signed};
use crate::code::Scalar;

/// From the best to the worst. A result is as bad as its worst operand.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Trust {
    /// Every correct GPU has the same bits.
    #[default]
    Exact,
    /// A correct GPU may have others, as after floating-point arithmetic.
    Loose,
    Undefined,
    /// The log does not have what it comes from.
    Unknown,
}

#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Cell {
    /// A handle or a pointer without an address has the largest index on the way to it.
    pub bits: u64,
    pub scalar: Scalar,
    pub trust: Trust,
    /// Indices into the replay's nodes and places; 0 is none.
    pub node: u32,
    pub place: u32,
}

/// Never empty.
pub(crate) type Value = Rc<[Cell]>;

impl Cell {
    pub fn new(scalar: Scalar, bits: u64, trust: Trust) -> Self {
        Self {
            bits: masked(bits, scalar.width()),
            scalar,
            trust,
            ..Self::default()
        }
    }

    /// A guard writes a narrow float as one of 32 bits.
    pub fn from_guard(scalar: Scalar, bits: u64, trust: Trust) -> Self {
        match scalar {
            Scalar::Float { width: 16 } => Self::of_number(scalar, float_value(bits, 32), trust),
            _ => Self::new(scalar, bits, trust),
        }
    }

    pub fn of_number(scalar: Scalar, number: f64, trust: Trust) -> Self {
        match scalar {
            Scalar::Float { width } => Self::new(scalar, float_bits(number, width), trust),
            _ => Self::new(scalar, number as i64 as u64, trust),
        }
    }

    pub fn signed(&self) -> i64 {
        signed(self.bits, self.scalar.width())
    }

    /// An integer is taken to be signed.
    pub fn number(&self) -> f64 {
        match self.scalar {
            Scalar::Float { width } => float_value(self.bits, width),
            _ => self.signed() as f64,
        }
    }

    /// A negative integer counts as huge, as it does when it is an index.
    pub fn magnitude(&self) -> f64 {
        match self.scalar {
            Scalar::Float { .. } => self.number().abs(),
            _ => self.bits as f64,
        }
    }

    pub fn has_value(&self) -> bool {
        self.trust <= Trust::Loose
    }

    pub fn at_best(self, trust: Trust) -> Self {
        Self {
            trust: self.trust.max(trust),
            ..self
        }
    }

    /// `RelaxedPrecision` lets a GPU keep no more than 16 bits of an integer.
    pub fn exceeds_16_bits(&self) -> bool {
        matches!(self.scalar, Scalar::Int { .. }) && self.bits > i16::MAX as u64
    }
}

/// One step in the making of a scalar.
#[derive(Clone, Copy, Default)]
pub(crate) struct Node {
    pub kind: NodeKind,
    /// An index into the code's statements.
    pub statement: u32,
    pub cell: Cell,
    /// The nodes of its largest operands, the largest first. For what is stored, that of the value.
    pub parents: [u32; 3],
}

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(crate) enum NodeKind {
    #[default]
    Computed,
    /// The GPU supplied it, and not from memory that a pointer leads to.
    Supplied,
    /// These have a place, and the number of the scalar in what is there.
    Read(u32, u32),
    Stored(u32, u32),
    /// It is the contents of that place before any store.
    Unset(u32),
}
