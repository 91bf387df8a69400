//! Integer and boolean operations on one component. What Vulkan leaves undefined gives `None`.

use rspirv::spirv::{GlslStd450Op, Op};

use super::number::{masked, signed};

/// The operands, each with its width. The caller cuts the result to its own.
pub(crate) struct Integers(pub [(u64, u32); 4]);

/// It gives a low and a high result.
pub(crate) type Extended = fn(&Integers) -> (u64, u64);

impl Integers {
    fn u(&self, at: usize) -> u64 {
        self.0[at].0
    }

    fn s(&self, at: usize) -> i64 {
        signed(self.0[at].0, self.0[at].1)
    }

    fn width(&self) -> u32 {
        self.0[0].1
    }

    fn shift(&self) -> Option<u64> {
        Some(self.u(1)).filter(|it| *it < self.width().into())
    }

    /// The offset and the count that start at that operand.
    fn field(&self, at: usize) -> Option<(u32, u32)> {
        let fits = self.u(at).checked_add(self.u(at + 1))? <= self.width().into();
        fits.then(|| (self.u(at) as u32, self.u(at + 1) as u32))
    }

    fn extract(&self, extend: fn(u64, u32) -> u64) -> Option<u64> {
        Some(match self.field(1)? {
            (_, 0) => 0,
            (offset, count) => extend(self.u(0) >> offset, count),
        })
    }

    fn insert(&self) -> Option<u64> {
        Some(match self.field(2)? {
            (_, 0) => self.u(0),
            (offset, count) => {
                let mask = masked(u64::MAX, count) << offset;
                self.u(0) & !mask | self.u(1) << offset & mask
            }
        })
    }

    fn fits_signed(&self, value: i128) -> bool {
        i128::from(signed(value as u64, self.width())) == value
    }

    fn quotient(&self) -> Option<u64> {
        let quotient = i128::from(self.s(0)).checked_div(self.s(1).into())?;
        self.fits_signed(quotient).then_some(quotient as u64)
    }

    /// Only a later feature of Vulkan defines it for negative operands.
    fn remainder(&self) -> Option<u64> {
        (self.s(0) >= 0 && self.s(1) > 0).then(|| self.u(0) % self.u(1))
    }

    fn halves(&self, whole: u128) -> (u64, u64) {
        (whole as u64, (whole >> self.width()) as u64)
    }
}

pub(super) fn core(op: Op) -> Option<fn(&Integers) -> Option<u64>> {
    use Op::*;
    Some(match op {
        IAdd => |x| Some(x.u(0).wrapping_add(x.u(1))),
        ISub => |x| Some(x.u(0).wrapping_sub(x.u(1))),
        IMul => |x| Some(x.u(0).wrapping_mul(x.u(1))),
        SNegate => |x| Some(x.u(0).wrapping_neg()),
        UDiv => |x| x.u(0).checked_div(x.u(1)),
        UMod => |x| x.u(0).checked_rem(x.u(1)),
        SDiv => Integers::quotient,
        SRem | SMod => Integers::remainder,
        ShiftLeftLogical => |x| Some(x.u(0) << x.shift()?),
        ShiftRightLogical => |x| Some(x.u(0) >> x.shift()?),
        ShiftRightArithmetic => |x| Some((x.s(0) >> x.shift()?) as u64),
        BitwiseAnd | LogicalAnd => |x| Some(x.u(0) & x.u(1)),
        BitwiseOr | LogicalOr => |x| Some(x.u(0) | x.u(1)),
        BitwiseXor => |x| Some(x.u(0) ^ x.u(1)),
        Not | LogicalNot => |x| Some(!x.u(0)),
        BitFieldInsert => Integers::insert,
        BitFieldUExtract => |x| x.extract(masked),
        BitFieldSExtract => |x| x.extract(|bits, count| signed(bits, count) as u64),
        BitReverse => |x| Some(x.u(0).reverse_bits() >> (64 - x.width())),
        BitCount => |x| Some(x.u(0).count_ones().into()),
        UConvert | ConvertPtrToU | ConvertUToPtr => |x| Some(x.u(0)),
        SConvert => |x| Some(x.s(0) as u64),
        IEqual | LogicalEqual => |x| Some((x.u(0) == x.u(1)).into()),
        INotEqual | LogicalNotEqual => |x| Some((x.u(0) != x.u(1)).into()),
        ULessThan => |x| Some((x.u(0) < x.u(1)).into()),
        ULessThanEqual => |x| Some((x.u(0) <= x.u(1)).into()),
        UGreaterThan => |x| Some((x.u(0) > x.u(1)).into()),
        UGreaterThanEqual => |x| Some((x.u(0) >= x.u(1)).into()),
        SLessThan => |x| Some((x.s(0) < x.s(1)).into()),
        SLessThanEqual => |x| Some((x.s(0) <= x.s(1)).into()),
        SGreaterThan => |x| Some((x.s(0) > x.s(1)).into()),
        SGreaterThanEqual => |x| Some((x.s(0) >= x.s(1)).into()),
        _ => return None,
    })
}

pub(super) fn extended(op: Op) -> Option<Extended> {
    Some(match op {
        Op::IAddCarry => |x| x.halves(u128::from(x.u(0)) + u128::from(x.u(1))),
        Op::ISubBorrow => |x| (x.u(0).wrapping_sub(x.u(1)), (x.u(0) < x.u(1)).into()),
        Op::UMulExtended => |x| x.halves(u128::from(x.u(0)) * u128::from(x.u(1))),
        Op::SMulExtended => |x| x.halves((i128::from(x.s(0)) * i128::from(x.s(1))) as u128),
        _ => return None,
    })
}

pub(super) fn glsl(op: GlslStd450Op) -> Option<fn(&Integers) -> Option<u64>> {
    use GlslStd450Op::*;
    fn highest(bits: u64) -> Option<u64> {
        Some(bits.checked_ilog2().map_or(u64::MAX, u64::from))
    }
    Some(match op {
        // Compilers take the result to be positive, which that of the least number is not.
        SAbs => |x| Some(x.s(0).unsigned_abs()).filter(|it| x.fits_signed((*it).into())),
        SSign => |x| Some(x.s(0).signum() as u64),
        UMin => |x| Some(x.u(0).min(x.u(1))),
        UMax => |x| Some(x.u(0).max(x.u(1))),
        SMin => |x| Some(x.s(0).min(x.s(1)) as u64),
        SMax => |x| Some(x.s(0).max(x.s(1)) as u64),
        UClamp => |x| (x.u(1) <= x.u(2)).then(|| x.u(0).clamp(x.u(1), x.u(2))),
        SClamp => |x| (x.s(1) <= x.s(2)).then(|| x.s(0).clamp(x.s(1), x.s(2)) as u64),
        FindILsb => |x| highest(x.u(0) & x.u(0).wrapping_neg()),
        FindUMsb => |x| highest(x.u(0)),
        FindSMsb => |x| highest((x.s(0) ^ x.s(0) >> 63) as u64),
        _ => return None,
    })
}

/// Whether the operation wraps around, which `NoSignedWrap` and `NoUnsignedWrap` promise it does not.
pub(crate) fn overflows(op: Op, x: &Integers, as_signed: bool) -> bool {
    let [a, b] = [0, 1].map(|at| match as_signed {
        true => i128::from(x.s(at)),
        false => i128::from(x.u(at)),
    });
    let exact = match op {
        Op::IAdd => Some(a + b),
        Op::ISub => Some(a - b),
        Op::IMul => a.checked_mul(b),
        Op::SNegate => Some(-a),
        Op::ShiftLeftLogical => x.shift().and_then(|by| a.checked_mul(1 << by)),
        _ => return false,
    };
    !exact.is_some_and(|it| match as_signed {
        true => x.fits_signed(it),
        false => i128::from(masked(it as u64, x.width())) == it,
    })
}
