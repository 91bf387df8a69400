//! The three ways in which supported targets lay out a C struct.

use std::fmt;

pub struct Abi {
    pub pointer_bytes: usize,
    pub max_alignment: usize,
    /// What makes a C compiler for x86-64 follow it.
    pub c_flags: &'static [&'static str],
}

/// In the order of the arguments of the layer's `per_abi`: 64-bit targets; 32-bit Windows and Arm;
/// 32-bit x86 elsewhere.
pub const ABIS: [Abi; 3] = [
    Abi {
        pointer_bytes: 8,
        max_alignment: 8,
        c_flags: &[],
    },
    Abi {
        pointer_bytes: 4,
        max_alignment: 8,
        c_flags: &["-m32", "-malign-double", "-ffreestanding"],
    },
    Abi {
        pointer_bytes: 4,
        max_alignment: 4,
        c_flags: &["-m32", "-ffreestanding"],
    },
];

/// A size, an alignment or an offset, for each of [`ABIS`].
#[derive(Clone, Copy)]
pub struct Bytes(pub [usize; 3]);

impl Bytes {
    pub fn all(bytes: usize) -> Self {
        Self([bytes; 3])
    }

    pub fn pointer() -> Self {
        Self(ABIS.map(|abi| abi.pointer_bytes))
    }

    /// The alignment of a number of this size.
    pub fn natural_alignment(self) -> Self {
        self.with(Self(ABIS.map(|abi| abi.max_alignment)), usize::min)
    }

    pub fn with(self, other: Self, combine: impl Fn(usize, usize) -> usize) -> Self {
        Self(std::array::from_fn(|abi| {
            combine(self.0[abi], other.0[abi])
        }))
    }
}

/// As a constant expression of the layer.
impl fmt::Display for Bytes {
    fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            [wide, aligned, packed] if wide == aligned && wide == packed => {
                write!(formatter, "{wide}")
            }
            [wide, aligned, packed] => write!(formatter, "per_abi({wide}, {aligned}, {packed})"),
        }
    }
}
