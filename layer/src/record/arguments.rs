//! A command's arguments as bytes: copied when it is recorded, and read only after a crash.
//!
//! What a pointer leads to is appended, and the pointer is replaced by its position and count.

use std::ffi::CStr;

use super::schema::{Count, Field, Kind, Layout};

/// Longer arrays are cut. Where the analysis needs a whole list, `Recording` keeps it apart.
const MAX_STRUCTS: usize = 32;
const MAX_SCALARS: usize = 256;
const MAX_BYTES: usize = 4096;

/// Gives the position of the arguments in `bytes`.
///
/// # Safety
/// `words` are valid arguments of the command with this layout.
#[inline]
pub unsafe fn append(bytes: &mut Vec<u8>, layout: &Layout, words: &[u64]) -> u32 {
    let start = bytes.len();
    // SAFETY: any integer can be read as bytes.
    bytes.extend_from_slice(unsafe {
        std::slice::from_raw_parts(words.as_ptr().cast(), size_of_val(words))
    });
    if !layout.pointers.is_empty() {
        // SAFETY: the caller's promise.
        unsafe { follow_pointers(bytes, layout, start) };
    }
    start as u32
}

unsafe fn follow_pointers(bytes: &mut Vec<u8>, layout: &Layout, base: usize) {
    for field in layout.pointers {
        let slot = base + field.offset;
        let source = read(bytes, slot, 8) as *const u8;
        if source.is_null() {
            continue;
        }
        let size = field.kind.size();
        let member = |offset| read(bytes, base + offset, 4) as usize;
        let (count, stride) = match field.count {
            Count::One => (1, size),
            Count::Fixed(count) => (count, size),
            Count::At(count) => (member(count), size),
            Count::Strided(count, stride) => (member(count), member(stride)),
            // SAFETY: valid usage: a C string.
            Count::Text => (unsafe { CStr::from_ptr(source.cast()) }.count_bytes(), size),
        };
        let count = count.min(match field.kind {
            Kind::Struct(_) => MAX_STRUCTS,
            Kind::Byte => MAX_BYTES,
            _ => MAX_SCALARS,
        });
        let start = bytes.len();
        bytes[slot..slot + 8].copy_from_slice(&(start as u64 | (count as u64) << 32).to_le_bytes());
        if count == 0 {
            continue;
        }
        // SAFETY: valid usage: the pointer leads to `count` elements, `stride` apart.
        unsafe {
            let (pieces, length) = if stride == size {
                (1, count * size)
            } else {
                (count, size)
            };
            for piece in 0..pieces {
                bytes.extend_from_slice(std::slice::from_raw_parts(
                    source.add(piece * stride),
                    length,
                ));
            }
            if let Kind::Struct(inner) = field.kind
                && !inner.pointers.is_empty()
            {
                (0..count).for_each(|index| follow_pointers(bytes, inner, start + index * size));
            }
        }
    }
}

#[inline]
fn read(bytes: &[u8], at: usize, size: usize) -> u64 {
    let mut word = [0; 8];
    word[..size].copy_from_slice(&bytes[at..at + size]);
    u64::from_le_bytes(word)
}

/// Stored arguments, or a struct among them.
#[derive(Clone, Copy)]
pub struct View<'a> {
    pub bytes: &'a [u8],
    pub at: usize,
    pub layout: &'static Layout,
}

/// The elements of one member.
#[derive(Clone, Copy)]
pub struct Member<'a> {
    pub field: &'static Field,
    bytes: &'a [u8],
    at: usize,
    count: usize,
}

impl<'a> View<'a> {
    pub fn members(self) -> impl Iterator<Item = Member<'a>> {
        let Self { bytes, at, layout } = self;
        let values = layout.values.iter().map(move |field| {
            let count = if let Count::Fixed(count) = field.count {
                count
            } else {
                1
            };
            Member {
                field,
                bytes,
                at: at + field.offset,
                count,
            }
        });
        values.chain(layout.pointers.iter().map(move |field| {
            let half = |offset| read(bytes, at + field.offset + offset, 4) as usize;
            Member {
                field,
                bytes,
                at: half(0),
                count: half(4),
            }
        }))
    }

    pub fn member(self, name: &str) -> Option<Member<'a>> {
        self.members().find(|member| member.field.name == name)
    }

    pub fn number(self, name: &str) -> Option<u64> {
        self.member(name)?.numbers().next()
    }

    pub fn numbers(self, name: &str) -> Vec<u64> {
        self.member(name)
            .into_iter()
            .flat_map(Member::numbers)
            .collect()
    }

    /// The struct that a command takes in place of loose arguments, or else the arguments.
    pub fn info(self) -> Self {
        let lone = self.members().next().filter(|_| self.layout.size == 8);
        lone.and_then(|member| member.structs().next())
            .unwrap_or(self)
    }

    /// The text of a debug label or marker.
    pub fn label(self) -> String {
        let info = self.info();
        let text = info
            .member("pLabelName")
            .or_else(|| info.member("pMarkerName"));
        String::from_utf8_lossy(text.map_or(&[], Member::bytes)).into_owned()
    }
}

impl<'a> Member<'a> {
    pub fn bytes(self) -> &'a [u8] {
        &self.bytes[self.at..self.at + self.count * self.field.kind.size()]
    }

    /// Empty for structs.
    pub fn numbers(self) -> impl Iterator<Item = u64> {
        let size = self.field.kind.size();
        let count = if matches!(self.field.kind, Kind::Struct(_)) {
            0
        } else {
            self.count
        };
        (0..count).map(move |index| read(self.bytes, self.at + index * size, size))
    }

    /// Empty for numbers.
    pub fn structs(self) -> impl Iterator<Item = View<'a>> {
        let layout = if let Kind::Struct(layout) = self.field.kind {
            Some(layout)
        } else {
            None
        };
        (0..self.count).map_while(move |index| {
            layout.map(|layout| View {
                bytes: self.bytes,
                at: self.at + index * layout.size,
                layout,
            })
        })
    }
}

#[cfg(test)]
mod tests {
    use ash::vk::{self, Handle};

    use super::*;
    use crate::generated::commands::COMMANDS;

    fn stored<'a>(bytes: &'a mut Vec<u8>, name: &CStr, words: &[u64]) -> View<'a> {
        let layout = &COMMANDS
            .iter()
            .find(|command| command.hook.name == name)
            .unwrap()
            .arguments;
        // SAFETY: each test passes valid arguments.
        let at = unsafe { append(bytes, layout, words) } as usize;
        View { bytes, at, layout }
    }

    #[test]
    fn nested_arrays_outlive_the_call() {
        let mut bytes = Vec::new();
        let view = {
            let regions = [
                vk::BufferCopy2::default().size(64),
                vk::BufferCopy2::default().size(128),
            ];
            let info = vk::CopyBufferInfo2::default()
                .src_buffer(vk::Buffer::from_raw(9))
                .regions(&regions);
            stored(
                &mut bytes,
                c"vkCmdCopyBuffer2KHR",
                &[&raw const info as u64],
            )
            .info()
        };
        assert_eq!(view.number("srcBuffer"), Some(9));
        let sizes: Vec<_> = view
            .member("pRegions")
            .unwrap()
            .structs()
            .map(|region| region.number("size"))
            .collect();
        assert_eq!(sizes, [Some(64), Some(128)]);
    }

    #[test]
    fn a_strided_array_is_packed() {
        let draws: [u32; 6] = [0, 3, 99, 3, 6, 99];
        let mut bytes = Vec::new();
        let view = stored(
            &mut bytes,
            c"vkCmdDrawMultiEXT",
            &[2, draws.as_ptr() as u64, 1, 0, 12],
        );
        let counts: Vec<_> = view
            .member("pVertexInfo")
            .unwrap()
            .structs()
            .map(|draw| draw.number("vertexCount"))
            .collect();
        assert_eq!(counts, [Some(3), Some(6)]);
    }

    #[test]
    fn ignored_pointers_are_not_followed() {
        let garbage = std::ptr::dangling::<u64>();
        let write = vk::WriteDescriptorSet {
            descriptor_count: 1,
            p_image_info: garbage.cast(),
            ..Default::default()
        };
        let mut bytes = Vec::new();
        let view = stored(
            &mut bytes,
            c"vkCmdPushDescriptorSet",
            &[1, 0, 0, 1, &raw const write as u64],
        );
        assert!(
            view.member("pDescriptorWrites")
                .unwrap()
                .structs()
                .all(|write| write.member("pImageInfo").is_none())
        );
        let view = stored(
            &mut bytes,
            c"vkCmdBindDescriptorSets",
            &[1, 0, 0, 0, garbage as u64, 0, garbage as u64],
        );
        assert!(view.numbers("pDescriptorSets").is_empty());
    }
}
