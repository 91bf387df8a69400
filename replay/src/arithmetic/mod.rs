//! The operations that a replay computes, on plain numbers.

mod float;
mod integer;
mod linear;
mod number;

pub(crate) use integer::{Integers, overflows};
pub(crate) use number::{float_bits, float_value, masked, signed};
use rspirv::spirv::{GlslStd450Op, Op};

#[derive(Clone, Copy)]
pub(crate) enum Operation {
    /// On each component, of integers, booleans or addresses. `None` is an undefined result.
    Integer(fn(&Integers) -> Option<u64>),
    /// The same, with a low and a high result.
    Extended(integer::Extended),
    /// On each component. Integer operands are converted first.
    Float(fn(f64, f64, f64) -> f64),
    /// The same with two results, of which the second may go through a pointer.
    Split(fn(f64) -> (f64, f64)),
    /// On whole vectors and matrices.
    Linear(fn(&[linear::Matrix]) -> Option<Vec<f64>>),
    /// From a word to the component of that number.
    Unpack(fn(u32, u32) -> f64),
    /// It moves scalars or bits, and changes none.
    Move(Op),
}

pub(crate) use linear::Matrix;

impl Operation {
    pub fn of(op: Op) -> Option<Self> {
        use Op::*;
        match op {
            CompositeConstruct
            | CompositeConstructReplicateEXT
            | CompositeExtract
            | CompositeInsert
            | CopyObject
            | CopyLogical
            | VectorShuffle
            | VectorExtractDynamic
            | VectorInsertDynamic
            | Select
            | Transpose
            | Bitcast
            | Any
            | All
            | ExpectKHR => Some(Self::Move(op)),
            _ => (integer::core(op).map(Self::Integer))
                .or_else(|| integer::extended(op).map(Self::Extended))
                .or_else(|| float::core(op).map(Self::Float))
                .or_else(|| linear::core(op).map(Self::Linear)),
        }
    }

    pub fn of_glsl(op: GlslStd450Op) -> Option<Self> {
        match op {
            GlslStd450Op::PackDouble2x32 | GlslStd450Op::UnpackDouble2x32 => {
                Some(Self::Move(Op::Bitcast))
            }
            _ => (integer::glsl(op).map(Self::Integer))
                .or_else(|| float::glsl(op).map(Self::Float))
                .or_else(|| float::split(op).map(Self::Split))
                .or_else(|| float::unpack(op).map(Self::Unpack))
                .or_else(|| linear::glsl(op).map(Self::Linear)),
        }
    }
}
