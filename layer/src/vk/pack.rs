//! Copying a command's arguments into the log. `arguments` reads them back.
//!
//! A struct is stored as its values, with no padding, `sType` or `pNext`, and then for each pointer
//! a count and the elements. Each layout has its own function, in which all sizes are constants.

use std::ffi::CStr;
use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr;
use std::ptr::NonNull;

use super::schema::{Count, Field, FieldType};

/// Longer arrays are cut. Where the analysis needs a whole list, `Recording` keeps it apart.
const MAX_STRUCTS: usize = 32;
const MAX_SCALARS: usize = 256;
const MAX_BYTES: usize = 4096;

/// A count takes one byte, or this byte and two more.
pub const LONG_COUNT: u8 = u8::MAX;

/// Gives the room that is left, or `None` if there was too little.
///
/// # Safety
/// The pointer leads to a valid struct of the layout that has this function.
pub type Pack = unsafe fn(Room, *const u8) -> Option<Room>;

/// The unused end of the log. Unlike a `Vec`'s length, it stays in registers from one store to the next.
#[derive(Clone, Copy)]
pub struct Room<'a> {
    at: NonNull<u8>,
    left: usize,
    /// Invariant, so that the room of one list cannot pass for that of another.
    log: PhantomData<*mut &'a ()>,
}

impl Room<'_> {
    /// Appends what `fill` writes, unless that does not fit into the list's capacity.
    #[inline(always)]
    pub fn of(bytes: &mut Vec<u8>, fill: impl FnOnce(Room) -> Option<Room>) -> Option<()> {
        Self::of_size(bytes, bytes.capacity() - bytes.len(), fill)
    }

    /// As `of`, in exactly this much of the capacity. Given a constant, most checks of the room fall away.
    #[inline(always)]
    pub fn of_size(
        bytes: &mut Vec<u8>,
        size: usize,
        fill: impl FnOnce(Room) -> Option<Room>,
    ) -> Option<()> {
        let end = bytes.len() + size;
        let spare: &mut [MaybeUninit<u8>] = bytes.spare_capacity_mut().get_mut(..size)?;
        let rest = fill(Room {
            left: size,
            at: NonNull::from(spare).cast(),
            log: PhantomData,
        })?
        .left;
        // SAFETY: a room shrinks only by what has been written to it.
        unsafe { bytes.set_len(end - rest) };
        Some(())
    }

    #[inline(always)]
    pub fn put<const N: usize>(self, bytes: [u8; N]) -> Option<Self> {
        // SAFETY: the run is the whole array.
        unsafe { self.copy(bytes.as_ptr(), &[(0, N)], N) }
    }

    /// # Safety
    /// The runs lie in the memory at `base`, and `size` is the sum of their lengths.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub unsafe fn copy(
        mut self,
        base: *const u8,
        runs: &[(usize, usize)],
        size: usize,
    ) -> Option<Self> {
        self.left = self.left.checked_sub(size)?;
        for (offset, length) in runs {
            // SAFETY: the run lies in the memory at `base`, and the room holds all runs together.
            unsafe {
                ptr::copy_nonoverlapping(base.add(*offset), self.at.as_ptr(), *length);
                self.at = self.at.add(*length);
            }
        }
        Some(self)
    }

    /// Most arrays are short, so it uses stores that overlap. A call of `memcpy` would make each
    /// hook save its arguments first.
    ///
    /// # Safety
    /// `first` leads to `size` bytes.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn copy_array(mut self, first: *const u8, size: usize) -> Option<Self> {
        self.left = self.left.checked_sub(size)?;
        let target = self.at.as_ptr();
        // SAFETY: `first` leads to `size` bytes, and the room has as many left.
        unsafe {
            let ends = |width: usize| {
                ptr::copy_nonoverlapping(first, target, width);
                ptr::copy_nonoverlapping(first.add(size - width), target.add(size - width), width);
            };
            match size {
                8..=16 => ends(8),
                0 => {}
                1 => ends(1),
                2..4 => ends(2),
                4..8 => ends(4),
                _ => {
                    let mut done = 0;
                    while done < size {
                        let at = done.min(size - 16);
                        ptr::copy_nonoverlapping(first.add(at), target.add(at), 16);
                        done += 16;
                    }
                }
            }
            self.at = self.at.add(size);
        }
        Some(self)
    }
}

/// A `Layout` from its size, its values and its pointers.
macro_rules! layout {
    ($size:expr, [$($value:expr),*], [$($pointer:expr),*]) => {{
        use $crate::vk::pack;
        const VALUES: &[Field] = &[$($value),*];
        const STRETCHES: pack::Stretches = pack::Stretches::of(VALUES);
        #[cfg_attr(not(debug_assertions), inline(always))]
        unsafe fn pack(room: pack::Room, base: *const u8) -> Option<pack::Room> {
            // SAFETY: `base` is a valid struct of this layout, so the runs lie in it and its pointers can be followed.
            unsafe {
                let room = room.copy(base, const { STRETCHES.list() }, STRETCHES.size);
                $(let room = pack::pointer(room?, base, const { &$pointer });)*
                room
            }
        }
        Layout { size: $size, values: VALUES, values_size: STRETCHES.size, pointers: &[$($pointer),*], pack }
    }};
}
pub(crate) use layout;

/// The stretches of a struct that hold its values, each as an offset and a length.
pub struct Stretches {
    all: [(usize, usize); 20],
    count: usize,
    pub size: usize,
}

impl Stretches {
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
                    FieldType::Struct(inner) => self.add_values(inner.values, offset),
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
/// `field` is one of the pointers of the valid struct at `base`.
#[cfg_attr(not(debug_assertions), inline(always))]
pub unsafe fn pointer<'a>(room: Room<'a>, base: *const u8, field: &Field) -> Option<Room<'a>> {
    let size = field.kind.size();
    // SAFETY: in a valid struct, this pointer is null or leads to `count` elements, `stride` apart.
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
        if count == 0 {
            return room.put([0]);
        }
        let count = count.min(match field.kind {
            FieldType::Struct(_) => MAX_STRUCTS,
            FieldType::Byte => MAX_BYTES,
            _ => MAX_SCALARS,
        });
        let mut room = if count < usize::from(LONG_COUNT) {
            room.put([count as u8])?
        } else if room.left < usize::from(LONG_COUNT) {
            // It could not fit anyway. Said here, it spares a room of a small constant size this branch.
            return None;
        } else {
            room.put([LONG_COUNT, count as u8, (count >> 8) as u8])?
        };
        if stride == size && !matches!(field.kind, FieldType::Struct(_)) {
            return room.copy_array(source, count * size);
        }
        for index in 0..count {
            let element = source.add(index * stride);
            room = match field.kind {
                FieldType::Struct(inner) => (inner.pack)(room, element)?,
                _ => room.copy_array(element, size)?,
            };
        }
        Some(room)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_array_of_any_size_is_copied_whole_or_not_at_all() {
        let source = Vec::from_iter(1..=100);
        for size in 0..=source.len() {
            let mut bytes = Vec::with_capacity(80);
            // SAFETY: the source has that many bytes.
            let copied = Room::of(&mut bytes, |it| unsafe {
                it.copy_array(source.as_ptr(), size)
            });
            assert_eq!(copied.is_some(), size <= bytes.capacity());
            assert_eq!(bytes, source[..copied.map_or(0, |()| size)]);
        }
    }
}
