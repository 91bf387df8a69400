//! Reading descriptors out of writes and templates.

use std::marker::PhantomData;
use std::mem::MaybeUninit;
use std::ptr;

use ash::vk;
use ash::vk::{DescriptorType as Type, Handle, ObjectType};

use super::layout::DescriptorIndex;
use crate::vk::{Key, chain, ffi, key};

/// The handle is looked up only after a crash, which keeps updates cheap.
#[derive(Clone, Copy)]
pub struct Content {
    pub descriptor_type: Type,
    pub(super) handle: u64,
    pub epoch: u64,
    pub offset: u64,
    pub range: u64,
}

impl Content {
    /// A descriptor of a type that the layer does not follow, in a mutable binding.
    pub(super) fn opaque(epoch: u64) -> Self {
        Self {
            descriptor_type: Type::MUTABLE_EXT,
            handle: 0,
            epoch,
            offset: 0,
            range: vk::WHOLE_SIZE,
        }
    }

    pub fn resource(&self) -> Key {
        Key::new(
            source(self.descriptor_type).unwrap_or_default(),
            self.handle,
        )
    }
}

/// Its element may lie past its binding's end.
#[derive(Clone, Copy)]
pub struct Written {
    pub place: DescriptorIndex,
    pub content: Content,
}

pub struct Template {
    entries: Vec<vk::DescriptorUpdateTemplateEntry>,
    pub bind_point: vk::PipelineBindPoint,
}

/// The type of the object that a descriptor names; `None` for those that the layer does not follow.
#[inline]
fn source(descriptor_type: Type) -> Option<ObjectType> {
    Some(match descriptor_type {
        Type::SAMPLER => ObjectType::SAMPLER,
        Type::COMBINED_IMAGE_SAMPLER
        | Type::SAMPLED_IMAGE
        | Type::STORAGE_IMAGE
        | Type::INPUT_ATTACHMENT => ObjectType::IMAGE_VIEW,
        Type::UNIFORM_TEXEL_BUFFER | Type::STORAGE_TEXEL_BUFFER => ObjectType::BUFFER_VIEW,
        Type::UNIFORM_BUFFER
        | Type::STORAGE_BUFFER
        | Type::UNIFORM_BUFFER_DYNAMIC
        | Type::STORAGE_BUFFER_DYNAMIC => ObjectType::BUFFER,
        Type::ACCELERATION_STRUCTURE_KHR => ObjectType::ACCELERATION_STRUCTURE_KHR,
        _ => return None,
    })
}

/// Four bits for the type of a `Content`; never 0.
#[inline]
pub(super) fn type_code(descriptor_type: Type) -> u64 {
    match descriptor_type {
        Type::ACCELERATION_STRUCTURE_KHR => 14,
        Type::MUTABLE_EXT => 15,
        core => core.as_raw() as u64 + 1,
    }
}

pub(super) fn type_of_code(code: u64) -> Option<Type> {
    match code {
        0 => None,
        14 => Some(Type::ACCELERATION_STRUCTURE_KHR),
        15 => Some(Type::MUTABLE_EXT),
        core => Some(Type::from_raw(core as i32 - 1)),
    }
}

pub type WrittenStructures<'a> = vk::WriteDescriptorSetAccelerationStructureKHR<'a>;

/// The KHR and NV structs differ only in this.
pub fn structures_tag(kind: Type) -> vk::StructureType {
    match kind {
        Type::ACCELERATION_STRUCTURE_NV => {
            vk::StructureType::WRITE_DESCRIPTOR_SET_ACCELERATION_STRUCTURE_NV
        }
        _ => vk::StructureType::WRITE_DESCRIPTOR_SET_ACCELERATION_STRUCTURE_KHR,
    }
}

/// Descriptors of one type in the application's memory, for consecutive slots.
#[derive(Clone, Copy)]
pub struct Update<'a> {
    pub place: DescriptorIndex,
    pub count: u32,
    pub descriptor_type: Type,
    /// `None` also where there is no data.
    source: Option<ObjectType>,
    first: *const u8,
    stride: usize,
    memory: PhantomData<&'a u8>,
}

impl<'a> Update<'a> {
    /// # Safety
    /// `write` is valid. Only the array that its type selects is read.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub unsafe fn of_write(write: &'a vk::WriteDescriptorSet) -> Self {
        let source = source(write.descriptor_type);
        let (first, stride): (*const u8, usize) = match source {
            Some(ObjectType::SAMPLER | ObjectType::IMAGE_VIEW) => (
                write.p_image_info.cast(),
                size_of::<vk::DescriptorImageInfo>(),
            ),
            Some(ObjectType::BUFFER) => (
                write.p_buffer_info.cast(),
                size_of::<vk::DescriptorBufferInfo>(),
            ),
            Some(ObjectType::BUFFER_VIEW) => (write.p_texel_buffer_view.cast(), size_of::<u64>()),
            _ => {
                let tag = structures_tag(write.descriptor_type);
                // SAFETY: a valid write has a valid chain, and the structs of both tags have this layout.
                let structures = unsafe { chain::find_as::<WrittenStructures>(write.p_next, tag) };
                (
                    structures.map_or(ptr::null(), |write| write.p_acceleration_structures.cast()),
                    size_of::<u64>(),
                )
            }
        };
        Self {
            place: DescriptorIndex {
                binding: write.dst_binding,
                element: write.dst_array_element,
            },
            count: write.descriptor_count,
            descriptor_type: write.descriptor_type,
            source: source.filter(|_| !first.is_null()),
            first,
            stride,
            memory: PhantomData,
        }
    }

    /// The descriptors as a packed array, in words for the alignment.
    /// `None` if there are none of a type that Vulkan lets be pushed.
    pub fn copy(self) -> Option<Vec<MaybeUninit<u64>>> {
        let size = match self.source {
            Some(ObjectType::SAMPLER | ObjectType::IMAGE_VIEW) => {
                size_of::<vk::DescriptorImageInfo>()
            }
            Some(ObjectType::BUFFER) => size_of::<vk::DescriptorBufferInfo>(),
            Some(_) => size_of::<u64>(),
            None if self.descriptor_type == Type::ACCELERATION_STRUCTURE_NV
                && !self.first.is_null() =>
            {
                size_of::<u64>()
            }
            None => return None,
        };
        let mut array =
            vec![MaybeUninit::<u64>::uninit(); (self.count as usize * size).div_ceil(8)];
        for index in 0..self.count as usize {
            // SAFETY: an update has a descriptor of its type at each stride, and the array has room for all.
            unsafe {
                let target = array.as_mut_ptr().byte_add(index * size);
                ptr::copy_nonoverlapping(self.first.add(index * self.stride), target.cast(), size);
            }
        }
        Some(array).filter(|_| self.count > 0)
    }

    #[inline]
    pub(super) fn is_followed(self) -> bool {
        self.source.is_some()
    }

    /// Its descriptor, if it has just one and the layer follows that.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub(super) fn single(self) -> Option<Content> {
        // SAFETY: it has one descriptor, and with a source its data.
        (self.count == 1 && self.is_followed()).then(|| unsafe { self.content(0, key::epoch()) })
    }

    #[inline]
    pub(super) fn contents(self) -> impl Iterator<Item = Content> + use<'a> {
        let (count, epoch) = (
            if self.is_followed() { self.count } else { 0 },
            key::epoch(),
        );
        // SAFETY: it has that many descriptors, and with a source their data.
        (0..count as usize).map(move |index| unsafe { self.content(index, epoch) })
    }

    /// # Safety
    /// The update is followed, and `index` is below its count.
    #[cfg_attr(not(debug_assertions), inline(always))]
    unsafe fn content(self, index: usize, epoch: u64) -> Content {
        let at = self.first.wrapping_add(index * self.stride);
        // SAFETY: an update has a descriptor of its type at each stride.
        let (handle, offset, range) = unsafe {
            match self.source {
                Some(ObjectType::BUFFER) => {
                    let info = at.cast::<vk::DescriptorBufferInfo>().read_unaligned();
                    (info.buffer.as_raw(), info.offset, info.range)
                }
                Some(ObjectType::IMAGE_VIEW) => {
                    let view = at.add(std::mem::offset_of!(vk::DescriptorImageInfo, image_view));
                    (view.cast::<u64>().read_unaligned(), 0, vk::WHOLE_SIZE)
                }
                _ => (at.cast::<u64>().read_unaligned(), 0, vk::WHOLE_SIZE),
            }
        };
        Content {
            descriptor_type: self.descriptor_type,
            handle,
            epoch,
            offset,
            range,
        }
    }

    pub fn written(self) -> impl Iterator<Item = Written> + use<'a> {
        self.contents()
            .zip(0..)
            .map(move |(content, index)| Written {
                place: DescriptorIndex {
                    element: self.place.element.saturating_add(index),
                    ..self.place
                },
                content,
            })
    }
}

impl Template {
    /// # Safety
    /// `info` is valid.
    pub unsafe fn new(info: &vk::DescriptorUpdateTemplateCreateInfo) -> Self {
        // SAFETY: a valid info has as many entries as it counts.
        let entries = unsafe {
            ffi::slice(
                info.p_descriptor_update_entries,
                info.descriptor_update_entry_count,
            )
        };
        Self {
            entries: entries.to_vec(),
            bind_point: info.pipeline_bind_point,
        }
    }

    /// # Safety
    /// `data` is laid out as the template says, and outlives the iterator.
    #[inline]
    pub unsafe fn updates(&self, data: *const u8) -> impl Iterator<Item = Update<'_>> {
        self.entries.iter().map(move |entry| Update {
            place: DescriptorIndex {
                binding: entry.dst_binding,
                element: entry.dst_array_element,
            },
            count: entry.descriptor_count,
            descriptor_type: entry.descriptor_type,
            source: source(entry.descriptor_type).filter(|_| !data.is_null()),
            first: data.wrapping_add(entry.offset),
            stride: entry.stride,
            memory: PhantomData,
        })
    }
}
