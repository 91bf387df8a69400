//! Descriptor sets, and what has been written to them.

mod layout;
mod writes;

use std::collections::BTreeMap;
use std::ffi::c_void;
use std::sync::Arc;

use ash::vk::{self, Handle, ObjectType};

use super::{Key, Kind, Objects, create_hook, destroy_hook};
use crate::device::{self, Device};
use crate::ffi::{self, Allocator};
use crate::hooks::{UNKNOWN_DEVICE, hook_table};
pub use layout::{Place, SetLayout};
pub use writes::{Content, Template, Written, of_write};

hook_table! {
    create_set_layout: c"vkCreateDescriptorSetLayout",
    destroy_set_layout: c"vkDestroyDescriptorSetLayout",
    create_pipeline_layout: c"vkCreatePipelineLayout",
    destroy_pipeline_layout: c"vkDestroyPipelineLayout",
    create_pool: c"vkCreateDescriptorPool",
    reset_pool: c"vkResetDescriptorPool",
    destroy_pool: c"vkDestroyDescriptorPool",
    allocate_sets: c"vkAllocateDescriptorSets",
    free_sets: c"vkFreeDescriptorSets",
    update_sets: c"vkUpdateDescriptorSets",
    create_template: c"vkCreateDescriptorUpdateTemplate" c"vkCreateDescriptorUpdateTemplateKHR",
    destroy_template: c"vkDestroyDescriptorUpdateTemplate" c"vkDestroyDescriptorUpdateTemplateKHR",
    update_with_template: c"vkUpdateDescriptorSetWithTemplate" c"vkUpdateDescriptorSetWithTemplateKHR",
}

pub struct Set {
    pub layout: Arc<SetLayout>,
    /// Sparse, as a bindless set may have a million slots and few written.
    pub contents: BTreeMap<Place, Content>,
}

pub fn template(objects: &Objects, handle: vk::DescriptorUpdateTemplate) -> Option<Arc<Template>> {
    objects.update(handle, |kind| {
        if let Kind::Template(template) = kind {
            Some(Arc::clone(template))
        } else {
            None
        }
    })
}

fn set_layout_of(objects: &Objects, handle: vk::DescriptorSetLayout) -> Option<Arc<SetLayout>> {
    objects.update(handle, |kind| {
        if let Kind::SetLayout(layout) = kind {
            Some(Arc::clone(layout))
        } else {
            None
        }
    })
}

fn with_set<T>(
    objects: &Objects,
    handle: vk::DescriptorSet,
    work: impl FnOnce(&mut Set) -> T,
) -> Option<T> {
    objects.update(handle, |kind| {
        if let Kind::DescriptorSet(set) = kind {
            Some(work(set))
        } else {
            None
        }
    })
}

fn with_pool<T>(
    objects: &Objects,
    handle: vk::DescriptorPool,
    work: impl FnOnce(&mut rustc_hash::FxHashSet<u64>) -> T,
) -> Option<T> {
    objects.update(handle, |kind| {
        if let Kind::DescriptorPool(sets) = kind {
            Some(work(sets))
        } else {
            None
        }
    })
}

fn write(objects: &Objects, handle: vk::DescriptorSet, written: impl Iterator<Item = Written>) {
    with_set(objects, handle, |set| {
        for Written { place, content } in written {
            set.contents.insert(set.layout.normalise(place), content);
        }
    });
}

fn copy(objects: &Objects, copy: &vk::CopyDescriptorSet) {
    let places = |binding, first: u32| {
        (0..copy.descriptor_count).map(move |index| Place {
            binding,
            element: first.saturating_add(index),
        })
    };
    let contents: Option<Vec<_>> = with_set(objects, copy.src_set, |set| {
        let sources = places(copy.src_binding, copy.src_array_element);
        sources
            .map(|place| set.contents.get(&set.layout.normalise(place)).copied())
            .collect()
    });
    with_set(objects, copy.dst_set, |set| {
        for (place, content) in
            places(copy.dst_binding, copy.dst_array_element).zip(contents.into_iter().flatten())
        {
            match content {
                Some(content) => set.contents.insert(set.layout.normalise(place), content),
                None => set.contents.remove(&set.layout.normalise(place)),
            };
        }
    });
}

fn empty_pool(device: &Device, pool: vk::DescriptorPool) {
    device.track(|objects| {
        let sets: Option<Vec<u64>> = with_pool(objects, pool, |sets| sets.drain().collect());
        objects.bury(
            device,
            sets.into_iter()
                .flatten()
                .map(|set| Key::new(ObjectType::DESCRIPTOR_SET, set)),
        );
    });
}

unsafe fn set_layout(_: &Device, info: &vk::DescriptorSetLayoutCreateInfo) -> Kind {
    // SAFETY: valid usage.
    Kind::SetLayout(Arc::new(unsafe { SetLayout::new(info) }))
}

unsafe fn pipeline_layout(device: &Device, info: &vk::PipelineLayoutCreateInfo) -> Kind {
    // SAFETY: valid usage.
    let layouts = unsafe { ffi::slice(info.p_set_layouts, info.set_layout_count) };
    Kind::PipelineLayout(
        layouts
            .iter()
            .map(|layout| set_layout_of(&device.objects, *layout))
            .collect(),
    )
}

fn pool(_: &Device, _: &vk::DescriptorPoolCreateInfo) -> Kind {
    Kind::DescriptorPool(Default::default())
}

unsafe fn new_template(_: &Device, info: &vk::DescriptorUpdateTemplateCreateInfo) -> Kind {
    // SAFETY: valid usage.
    Kind::Template(Arc::new(unsafe { Template::new(info) }))
}

create_hook!(
    create_set_layout,
    v1_0().create_descriptor_set_layout,
    vk::DescriptorSetLayoutCreateInfo,
    vk::DescriptorSetLayout,
    set_layout
);
create_hook!(
    create_pipeline_layout,
    v1_0().create_pipeline_layout,
    vk::PipelineLayoutCreateInfo,
    vk::PipelineLayout,
    pipeline_layout
);
create_hook!(
    create_pool,
    v1_0().create_descriptor_pool,
    vk::DescriptorPoolCreateInfo,
    vk::DescriptorPool,
    pool
);
create_hook!(
    create_template,
    v1_1().create_descriptor_update_template,
    vk::DescriptorUpdateTemplateCreateInfo,
    vk::DescriptorUpdateTemplate,
    new_template
);
destroy_hook!(
    destroy_set_layout,
    v1_0().destroy_descriptor_set_layout,
    vk::DescriptorSetLayout
);
destroy_hook!(
    destroy_pipeline_layout,
    v1_0().destroy_pipeline_layout,
    vk::PipelineLayout
);
destroy_hook!(
    destroy_template,
    v1_1().destroy_descriptor_update_template,
    vk::DescriptorUpdateTemplate
);

unsafe extern "system" fn reset_pool(
    handle: vk::Device,
    pool: vk::DescriptorPool,
    flags: vk::DescriptorPoolResetFlags,
) -> vk::Result {
    // SAFETY: valid usage.
    unsafe {
        let Some(device) = device::of(handle) else {
            return UNKNOWN_DEVICE;
        };
        empty_pool(device, pool);
        (device.next.v1_0().reset_descriptor_pool)(handle, pool, flags)
    }
}

unsafe extern "system" fn destroy_pool(
    handle: vk::Device,
    pool: vk::DescriptorPool,
    allocator: Allocator,
) {
    // SAFETY: valid usage.
    unsafe {
        let Some(device) = device::of(handle) else {
            return;
        };
        empty_pool(device, pool);
        super::destroyed(device, pool);
        (device.next.v1_0().destroy_descriptor_pool)(handle, pool, allocator);
    }
}

unsafe extern "system" fn allocate_sets(
    handle: vk::Device,
    info: *const vk::DescriptorSetAllocateInfo,
    out: *mut vk::DescriptorSet,
) -> vk::Result {
    // SAFETY: valid usage; on success the driver has filled `out`.
    let (device, pool, sets, layouts) = unsafe {
        let Some(device) = device::of(handle) else {
            return UNKNOWN_DEVICE;
        };
        let result = (device.next.v1_0().allocate_descriptor_sets)(handle, info, out);
        if result != vk::Result::SUCCESS {
            return result;
        }
        let count = (*info).descriptor_set_count;
        (
            device,
            (*info).descriptor_pool,
            ffi::slice(out, count),
            ffi::slice((*info).p_set_layouts, count),
        )
    };
    device.track(|objects| {
        for (set, layout) in sets.iter().zip(layouts) {
            let layout = set_layout_of(objects, *layout).unwrap_or_default();
            objects.insert(
                *set,
                Kind::DescriptorSet(Set {
                    layout,
                    contents: BTreeMap::new(),
                }),
            );
        }
        with_pool(objects, pool, |all| {
            all.extend(sets.iter().map(|set| set.as_raw()))
        });
    });
    vk::Result::SUCCESS
}

unsafe extern "system" fn free_sets(
    handle: vk::Device,
    pool: vk::DescriptorPool,
    count: u32,
    sets: *const vk::DescriptorSet,
) -> vk::Result {
    // SAFETY: valid usage.
    unsafe {
        let Some(device) = device::of(handle) else {
            return UNKNOWN_DEVICE;
        };
        device.track(|objects| {
            let sets = ffi::slice(sets, count);
            with_pool(objects, pool, |all| {
                sets.iter().for_each(|set| _ = all.remove(&set.as_raw()))
            });
            objects.bury(device, sets.iter().map(|set| Key::from(*set)));
        });
        (device.next.v1_0().free_descriptor_sets)(handle, pool, count, sets)
    }
}

unsafe extern "system" fn update_sets(
    handle: vk::Device,
    write_count: u32,
    writes: *const vk::WriteDescriptorSet,
    copy_count: u32,
    copies: *const vk::CopyDescriptorSet,
) {
    // SAFETY: valid usage.
    unsafe {
        let Some(device) = device::of(handle) else {
            return;
        };
        device.track(|objects| {
            for run in ffi::slice(writes, write_count)
                .chunk_by(|first, second| first.dst_set == second.dst_set)
            {
                write(
                    objects,
                    run[0].dst_set,
                    run.iter().flat_map(|each| of_write(each)),
                );
            }
            ffi::slice(copies, copy_count)
                .iter()
                .for_each(|each| copy(objects, each));
        });
        (device.next.v1_0().update_descriptor_sets)(
            handle,
            write_count,
            writes,
            copy_count,
            copies,
        );
    }
}

unsafe extern "system" fn update_with_template(
    handle: vk::Device,
    set: vk::DescriptorSet,
    template_handle: vk::DescriptorUpdateTemplate,
    data: *const c_void,
) {
    // SAFETY: valid usage: the data is laid out as the template says.
    unsafe {
        let Some(device) = device::of(handle) else {
            return;
        };
        device.track(|objects| {
            template(objects, template_handle)
                .map(|template| write(objects, set, template.read(data.cast())))
        });
        (device.next.v1_1().update_descriptor_set_with_template)(
            handle,
            set,
            template_handle,
            data,
        );
    }
}
