//! Copying a command's arguments into the log. `arguments` reads them back.
//!
//! A struct is stored as its values, with no padding, `sType` or `pNext`, and then for each pointer
//! a count and the elements. Each layout has its own function, in which all sizes are constants.

use std::ffi::CStr;
use std::{ptr, slice};

use super::schema::{Count, Field, Kind};

/// Longer arrays are cut. Where the analysis needs a whole list, `Recording` keeps it apart.
const MAX_STRUCTS: usize = 32;
const MAX_SCALARS: usize = 256;
const MAX_BYTES: usize = 4096;

/// A count takes one byte, or this byte and two more.
pub const LONG_COUNT: u8 = u8::MAX;

/// # Safety
/// The pointer leads to a valid struct of the layout that has this function.
pub type Pack = unsafe fn(&mut Vec<u8>, *const u8);

/// A `Layout` from its size, its values and its pointers.
macro_rules! layout {
    ($size:literal, [$($value:expr),*], [$($pointer:expr),*]) => {{
        use $crate::record::pack;
        const VALUES: &[Field] = &[$($value),*];
        const RUNS: pack::Runs = pack::Runs::of(VALUES);
        #[inline]
        unsafe fn pack(bytes: &mut Vec<u8>, base: *const u8) {
            // SAFETY: the caller's promise.
            unsafe {
                pack::values(bytes, base, const { RUNS.list() }, RUNS.size);
                $(pack::pointer(bytes, base, const { &$pointer });)*
            }
        }
        Layout { size: $size, values: VALUES, values_size: RUNS.size, pointers: &[$($pointer),*], pack }
    }};
}
pub(crate) use layout;

/// The stretches of a struct that hold its values, each as an offset and a length.
pub struct Runs {
    all: [(usize, usize); 20],
    count: usize,
    pub size: usize,
}

impl Runs {
    pub const fn of(values: &[Field]) -> Self {
        let mut runs = Self {
            all: [(0, 0); 20],
            count: 0,
            size: 0,
        };
        runs.add_values(values, 0);
        runs
    }

    pub const fn list(&self) -> &[(usize, usize)] {
        self.all.split_at(self.count).0
    }

    const fn add_values(&mut self, mut values: &[Field], base: usize) {
        while let [field, rest @ ..] = values {
            let mut index = 0;
            while index < field.fixed_count() {
                let offset = base + field.offset + index * field.kind.size();
                match field.kind {
                    Kind::Struct(inner) => self.add_values(inner.values, offset),
                    kind => self.add(offset, kind.size()),
                }
                index += 1;
            }
            values = rest;
        }
    }

    const fn add(&mut self, offset: usize, length: usize) {
        self.size += length;
        if let [.., last] = self.all.split_at_mut(self.count).0
            && last.0 + last.1 == offset
        {
            last.1 += length;
        } else {
            self.all[self.count] = (offset, length);
            self.count += 1;
        }
    }
}

/// # Safety
/// The runs lie in the struct at `base`, and `size` is the sum of their lengths.
#[cfg_attr(not(debug_assertions), inline(always))]
pub unsafe fn values(bytes: &mut Vec<u8>, base: *const u8, runs: &[(usize, usize)], size: usize) {
    bytes.reserve(size);
    let (first, mut end) = (bytes.as_mut_ptr(), bytes.len());
    // SAFETY: the caller's promise, and there is room for `size` more bytes.
    unsafe {
        for (offset, length) in runs {
            ptr::copy_nonoverlapping(base.add(*offset), first.add(end), *length);
            end += length;
        }
        bytes.set_len(end);
    }
}

/// # Safety
/// `field` is one of the pointers of the valid struct at `base`.
#[cfg_attr(not(debug_assertions), inline(always))]
pub unsafe fn pointer(bytes: &mut Vec<u8>, base: *const u8, field: &Field) {
    let size = field.kind.size();
    // SAFETY: the caller's promise; by valid usage the pointer leads to `count` elements, `stride` apart.
    unsafe {
        let source = base.add(field.offset).cast::<*const u8>().read_unaligned();
        let member = |offset| base.add(offset).cast::<u32>().read_unaligned() as usize;
        let (count, stride) = match field.count {
            _ if source.is_null() => (0, size),
            Count::One => (1, size),
            Count::Fixed(count) => (count, size),
            Count::At(count) => (member(count), size),
            Count::Strided(count, stride) => (member(count), member(stride)),
            Count::Text => (CStr::from_ptr(source.cast()).count_bytes(), size),
        };
        let count = count.min(match field.kind {
            Kind::Struct(_) => MAX_STRUCTS,
            Kind::Byte => MAX_BYTES,
            _ => MAX_SCALARS,
        });
        if count < usize::from(LONG_COUNT) {
            bytes.push(count as u8);
        } else {
            bytes.extend_from_slice(&[LONG_COUNT, count as u8, (count >> 8) as u8]);
        }
        match field.kind {
            Kind::Struct(inner) => {
                for index in 0..count {
                    (inner.pack)(bytes, source.add(index * stride));
                }
            }
            // A loop over few elements is quicker than a call of `memcpy`.
            _ if count <= 2 || stride != size => {
                for index in 0..count {
                    bytes
                        .extend_from_slice(slice::from_raw_parts(source.add(index * stride), size));
                }
            }
            _ => bytes.extend_from_slice(slice::from_raw_parts(source, count * size)),
        }
    }
}
