//! Between the bits of a scalar and its value. A width is 1 to 64.

use crashtrace_shaderdb::reader::from_half;

pub(crate) fn masked(bits: u64, width: u32) -> u64 {
    bits & u64::MAX >> (64 - width)
}

pub(crate) fn signed(bits: u64, width: u32) -> i64 {
    (bits << (64 - width)) as i64 >> (64 - width)
}

pub(crate) fn float_value(bits: u64, width: u32) -> f64 {
    match width {
        16 => from_half(bits as u16),
        32 => f32::from_bits(bits as u32).into(),
        _ => f64::from_bits(bits),
    }
}

/// Rounds to the nearest, and a tie to the even one.
pub(crate) fn float_bits(value: f64, width: u32) -> u64 {
    match width {
        16 => to_half(value).into(),
        32 => (value as f32).to_bits().into(),
        _ => value.to_bits(),
    }
}

fn to_half(value: f64) -> u16 {
    let exponent = ((value.to_bits() >> 52 & 0x7ff) as i32 - 1023).max(-14);
    let size = match exponent {
        _ if value.is_nan() => 0x7e00,
        16.. => 0x7c00,
        // The leading one, and any carry of the rounding, add to the exponent.
        _ => {
            let steps = (value.abs() * 2f64.powi(10 - exponent)).round_ties_even();
            (((exponent + 14) as u16) << 10) + steps as u16
        }
    };
    u16::from(value.is_sign_negative()) << 15 | size
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn every_half_survives_the_round_trip() {
        for bits in (0..=u16::MAX).filter(|it| it & 0x7fff <= 0x7c00) {
            assert_eq!(to_half(from_half(bits)), bits);
        }
        assert_eq!(
            [0x3c00, 0x7bff, 1].map(from_half),
            [1.0, 65504.0, 2f64.powi(-24)]
        );
        assert_eq!(
            [2049.0, 2051.0, 65520.0].map(to_half),
            [0x6800, 0x6802, 0x7c00]
        );
    }
}
