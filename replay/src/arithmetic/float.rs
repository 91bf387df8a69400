//! Floating-point operations on one component. They are done in 64 bits and rounded once.
//!
//! None of them gives an integer or a boolean from a float: a GPU may round otherwise, so those
//! results are logged. The exponent of `frexp` is the exception, as it may go through a pointer.

use rspirv::spirv::{GlslStd450Op, Op};

use super::number::{float_bits, float_value};

pub(super) fn core(op: Op) -> Option<fn(f64, f64, f64) -> f64> {
    use Op::*;
    Some(match op {
        FConvert | ConvertSToF | ConvertUToF => |x, _, _| x,
        FNegate => |x, _, _| -x,
        FAdd => |x, y, _| x + y,
        FSub => |x, y, _| x - y,
        FMul | VectorTimesScalar | MatrixTimesScalar => |x, y, _| x * y,
        FDiv => |x, y, _| x / y,
        FRem => |x, y, _| x % y,
        FMod => |x, y, _| x - y * (x / y).floor(),
        FmaKHR => f64::mul_add,
        QuantizeToF16 => |x, _, _| match float_value(float_bits(x, 16), 16) {
            half if half.abs() < 2f64.powi(-14) => 0f64.copysign(x),
            half => half,
        },
        _ => return None,
    })
}

pub(super) fn glsl(op: GlslStd450Op) -> Option<fn(f64, f64, f64) -> f64> {
    use GlslStd450Op::*;
    Some(match op {
        Round | RoundEven => |x, _, _| x.round_ties_even(),
        Trunc => |x, _, _| x.trunc(),
        FAbs => |x, _, _| x.abs(),
        FSign => |x, _, _| if x == 0.0 { x } else { x.signum() },
        Floor => |x, _, _| x.floor(),
        Ceil => |x, _, _| x.ceil(),
        Fract => |x, _, _| x - x.floor(),
        Radians => |x, _, _| x.to_radians(),
        Degrees => |x, _, _| x.to_degrees(),
        Sin => |x, _, _| x.sin(),
        Cos => |x, _, _| x.cos(),
        Tan => |x, _, _| x.tan(),
        Asin => |x, _, _| x.asin(),
        Acos => |x, _, _| x.acos(),
        Atan => |x, _, _| x.atan(),
        Sinh => |x, _, _| x.sinh(),
        Cosh => |x, _, _| x.cosh(),
        Tanh => |x, _, _| x.tanh(),
        Asinh => |x, _, _| x.asinh(),
        Acosh => |x, _, _| x.acosh(),
        Atanh => |x, _, _| x.atanh(),
        Atan2 => |y, x, _| y.atan2(x),
        // GPUs go through the logarithm, so a negative base gives no number.
        Pow => |x, y, _| if x < 0.0 { f64::NAN } else { x.powf(y) },
        Exp => |x, _, _| x.exp(),
        Log => |x, _, _| x.ln(),
        Exp2 => |x, _, _| x.exp2(),
        Log2 => |x, _, _| x.log2(),
        Sqrt => |x, _, _| x.sqrt(),
        InverseSqrt => |x, _, _| x.sqrt().recip(),
        FMin | NMin => |x, y, _| x.min(y),
        FMax | NMax => |x, y, _| x.max(y),
        FClamp | NClamp => |x, low, high| x.max(low).min(high),
        FMix => |x, y, a| x * (1.0 - a) + y * a,
        Step => |edge, x, _| (x >= edge).into(),
        SmoothStep => |low, high, x| {
            let t = ((x - low) / (high - low)).clamp(0.0, 1.0);
            t * t * (3.0 - 2.0 * t)
        },
        Fma => f64::mul_add,
        Ldexp => |x, exponent, _| x * exponent.exp2(),
        _ => return None,
    })
}

pub(super) fn split(op: GlslStd450Op) -> Option<fn(f64) -> (f64, f64)> {
    use GlslStd450Op::*;
    Some(match op {
        Modf | ModfStruct => |x| (x.fract(), x.trunc()),
        Frexp | FrexpStruct => |x| {
            let biased = x.to_bits() >> 52 & 0x7ff;
            let exponent = if biased == 0 {
                0.0
            } else {
                biased as f64 - 1022.0
            };
            (x * (-exponent).exp2(), exponent)
        },
        _ => return None,
    })
}

pub(super) fn unpack(op: GlslStd450Op) -> Option<fn(u32, u32) -> f64> {
    use GlslStd450Op::*;
    fn part(word: u32, at: u32, width: u32) -> u32 {
        word.wrapping_shr(at.wrapping_mul(width))
    }
    Some(match op {
        UnpackHalf2x16 => |word, at| float_value(part(word, at, 16).into(), 16),
        UnpackUnorm2x16 => |word, at| f64::from(part(word, at, 16) as u16) / 65535.0,
        UnpackUnorm4x8 => |word, at| f64::from(part(word, at, 8) as u8) / 255.0,
        UnpackSnorm2x16 => |word, at| (f64::from(part(word, at, 16) as i16) / 32767.0).max(-1.0),
        UnpackSnorm4x8 => |word, at| (f64::from(part(word, at, 8) as i8) / 127.0).max(-1.0),
        _ => return None,
    })
}
