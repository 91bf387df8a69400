//! Reading descriptors out of writes and templates.

use std::ptr;

use ash::vk::{self, DescriptorType as Type, Handle, ObjectType};

use super::Place;
use crate::objects::{self, Key};
use crate::{chain, ffi};

/// The handle is looked up only after a crash, which keeps updates cheap.
#[derive(Clone, Copy)]
pub struct Content {
    pub descriptor_type: Type,
    handle: u64,
    pub epoch: u64,
    pub offset: u64,
    pub range: u64,
}

impl Content {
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
    pub place: Place,
    pub content: Content,
}

pub struct Template {
    entries: Vec<vk::DescriptorUpdateTemplateEntry>,
    pub bind_point: vk::PipelineBindPoint,
}

/// The type of the object that a descriptor names; `None` for those that the layer does not follow.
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

/// # Safety
/// `write` is valid, and outlives the iterator. Only the array that its type selects is read.
pub unsafe fn of_write(write: &vk::WriteDescriptorSet) -> impl Iterator<Item = Written> + use<> {
    let (data, stride): (*const u8, usize) = match source(write.descriptor_type) {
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
            // SAFETY: the caller's promise.
            let structures = unsafe {
                chain::find::<vk::WriteDescriptorSetAccelerationStructureKHR>(write.p_next)
            };
            (
                structures.map_or(ptr::null(), |write| write.p_acceleration_structures.cast()),
                size_of::<u64>(),
            )
        }
    };
    let entry = vk::DescriptorUpdateTemplateEntry {
        dst_binding: write.dst_binding,
        dst_array_element: write.dst_array_element,
        descriptor_count: write.descriptor_count,
        descriptor_type: write.descriptor_type,
        offset: 0,
        stride,
    };
    // SAFETY: the caller's promise.
    unsafe { read_entry(entry, data) }
}

impl Template {
    /// # Safety
    /// `info` is valid.
    pub unsafe fn new(info: &vk::DescriptorUpdateTemplateCreateInfo) -> Self {
        // SAFETY: the caller's promise.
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
    pub unsafe fn read(&self, data: *const u8) -> impl Iterator<Item = Written> {
        // SAFETY: the caller's promise.
        self.entries
            .iter()
            .flat_map(move |entry| unsafe { read_entry(*entry, data) })
    }
}

unsafe fn read_entry(
    entry: vk::DescriptorUpdateTemplateEntry,
    data: *const u8,
) -> impl Iterator<Item = Written> {
    let source = source(entry.descriptor_type).filter(|_| !data.is_null());
    let epoch = objects::epoch();
    (0..entry.descriptor_count).map_while(move |index| {
        let at = data
            .wrapping_add(entry.offset)
            .wrapping_add(index as usize * entry.stride);
        // SAFETY: the caller's promise: a descriptor of the entry's type lies there.
        let (handle, offset, range) = unsafe {
            match source? {
                ObjectType::BUFFER => {
                    let info = at.cast::<vk::DescriptorBufferInfo>().read_unaligned();
                    (info.buffer.as_raw(), info.offset, info.range)
                }
                ObjectType::IMAGE_VIEW => {
                    let view = at.add(std::mem::offset_of!(vk::DescriptorImageInfo, image_view));
                    (view.cast::<u64>().read_unaligned(), 0, vk::WHOLE_SIZE)
                }
                _ => (at.cast::<u64>().read_unaligned(), 0, vk::WHOLE_SIZE),
            }
        };
        Some(Written {
            place: Place {
                binding: entry.dst_binding,
                element: entry.dst_array_element.saturating_add(index),
            },
            content: Content {
                descriptor_type: entry.descriptor_type,
                handle,
                epoch,
                offset,
                range,
            },
        })
    })
}
