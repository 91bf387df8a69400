//! Descriptor sets with their layouts, pools and templates.

use std::sync::Arc;

use ash::vk;
use ash::vk::Handle;

use super::hook::Hooked;
use super::objects;
use super::objects::create;
use crate::track::{
    DescriptorPool, Descriptors, ObjectKind, Objects, Set, SetLayout, Template, Update,
};
use crate::vk::generated::calls::{
    AllocateDescriptorSets, CreateDescriptorPool, CreateDescriptorSetLayout,
    CreateDescriptorUpdateTemplate, CreatePipelineLayout, DestroyDescriptorPool,
    DestroyDescriptorSetLayout, DestroyDescriptorUpdateTemplate, FreeDescriptorSets,
    ResetDescriptorPool, UpdateDescriptorSetWithTemplate, UpdateDescriptorSets,
};
use crate::vk::{Call, chain, ffi, health};

fn set_layout_of(objects: &Objects, handle: vk::DescriptorSetLayout) -> Option<Arc<SetLayout>> {
    objects.update(handle, |kind| match kind {
        ObjectKind::SetLayout(layout) => Some(Arc::clone(layout)),
        _ => None,
    })
}

/// For the pool that the application's call is about.
fn with_pool(device: Hooked, handle: vk::DescriptorPool, work: impl FnOnce(&mut DescriptorPool)) {
    // SAFETY: the pool is alive during the call, and only destroying it removes its entry.
    if let Some(pool) = unsafe { device.objects.descriptor_pools.get(handle.as_raw()) } {
        work(&mut pool.lock());
    }
}

/// Frees these sets, or else all. Like every destruction, it is noted even after tracking has failed.
fn free(device: Hooked, pool: vk::DescriptorPool, sets: Option<&[vk::DescriptorSet]>) {
    let freed = |set: &Set| device.features.set_freed(device.inner(), set);
    let (descriptors, end) = (&device.objects.descriptors, (&device.pending, freed));
    health::contain(|| {
        with_pool(device, pool, |pool| match sets {
            Some(sets) => pool.free(descriptors, sets.iter().map(|it| it.as_raw()), end),
            None => pool.reset(descriptors, end),
        })
    });
}

pub fn create_descriptor_set_layout(
    device: Hooked,
    call: Call<CreateDescriptorSetLayout>,
) -> vk::Result {
    use vk::DescriptorSetLayoutCreateFlags as Flags;
    let out = call.p_set_layout;
    create(device, call, |info| {
        // SAFETY: the application's info is valid, and the driver has written the handle by now.
        let (mut layout, handle) = unsafe { (SetLayout::new(info), *out) };
        let is_in_memory = info.flags.contains(Flags::DESCRIPTOR_BUFFER_EXT)
            && !(info.flags)
                .intersects(Flags::PUSH_DESCRIPTOR_KHR | Flags::EMBEDDED_IMMUTABLE_SAMPLERS_EXT);
        let queries = device.next.set_layout_size.zip(device.next.binding_offset);
        if let Some((size_of, offset_of)) = queries.filter(|_| is_in_memory) {
            let mut size = 0;
            // SAFETY: the layout is alive, and was made for descriptor buffers.
            unsafe { size_of(device.handle, handle, &mut size) };
            layout.place_in_memory(size, |binding| {
                let mut offset = 0;
                // SAFETY: the layout is alive, was made for descriptor buffers, and has this binding.
                unsafe { offset_of(device.handle, handle, binding, &mut offset) };
                offset
            });
        }
        let layout = Arc::new(layout);
        (device.objects.descriptors.layouts).add(handle.as_raw(), Arc::new(Arc::clone(&layout)));
        ObjectKind::SetLayout(layout)
    })
}

pub fn destroy_descriptor_set_layout(device: Hooked, call: Call<DestroyDescriptorSetLayout>) {
    let handle = call.descriptor_set_layout.as_raw();
    health::contain(|| device.objects.descriptors.layouts.remove(handle));
    objects::destroy(device, call);
}

pub fn create_pipeline_layout(device: Hooked, call: Call<CreatePipelineLayout>) -> vk::Result {
    create(device, call, |info| {
        // SAFETY: a valid info has as many layouts as it counts.
        let layouts = unsafe { ffi::slice(info.p_set_layouts, info.set_layout_count) };
        ObjectKind::PipelineLayout(
            layouts
                .iter()
                .map(|it| set_layout_of(&device.objects, *it))
                .collect(),
        )
    })
}

pub fn create_descriptor_pool(device: Hooked, call: Call<CreateDescriptorPool>) -> vk::Result {
    let out = call.p_descriptor_pool;
    create(device, call, |_| {
        // SAFETY: the driver has written the handle by now.
        (device.objects.descriptor_pools).add(unsafe { *out }.as_raw(), Arc::default());
        ObjectKind::DescriptorPool
    })
}

pub fn reset_descriptor_pool(device: Hooked, call: Call<ResetDescriptorPool>) -> vk::Result {
    free(device, call.descriptor_pool, None);
    call.pass_on()
}

pub fn destroy_descriptor_pool(device: Hooked, call: Call<DestroyDescriptorPool>) {
    free(device, call.descriptor_pool, None);
    health::contain(|| (device.objects.descriptor_pools).remove(call.descriptor_pool.as_raw()));
    objects::destroy(device, call);
}

pub fn create_descriptor_update_template(
    device: Hooked,
    call: Call<CreateDescriptorUpdateTemplate>,
) -> vk::Result {
    let out = call.p_descriptor_update_template;
    create(device, call, |info| {
        // SAFETY: the application's info is valid, and the driver has written the handle by now.
        let (template, handle) = unsafe { (Arc::new(Template::new(info)), *out) };
        (device.objects.descriptors.templates).add(handle.as_raw(), Arc::clone(&template));
        ObjectKind::Template(template)
    })
}

pub fn destroy_descriptor_update_template(
    device: Hooked,
    call: Call<DestroyDescriptorUpdateTemplate>,
) {
    let handle = call.descriptor_update_template.as_raw();
    health::contain(|| device.objects.descriptors.templates.remove(handle));
    objects::destroy(device, call);
}

pub fn allocate_descriptor_sets(device: Hooked, call: Call<AllocateDescriptorSets>) -> vk::Result {
    let (info, out) = (call.allocate_info(), call.p_descriptor_sets);
    let result = call.pass_on();
    if result != vk::Result::SUCCESS {
        return result;
    }
    // SAFETY: a valid info has a layout for each set, and on success the driver has written each handle.
    let (sets, layouts, variable_counts) = unsafe {
        (
            ffi::slice(out, info.descriptor_set_count),
            ffi::slice(info.p_set_layouts, info.descriptor_set_count),
            chain::find::<vk::DescriptorSetVariableDescriptorCountAllocateInfo>(info.p_next)
                .map_or(&[][..], |it| {
                    ffi::slice(it.p_descriptor_counts, it.descriptor_set_count)
                }),
        )
    };
    device.track(|objects| {
        with_pool(device, info.descriptor_pool, |pool| {
            for (index, (set, layout)) in sets.iter().zip(layouts).enumerate() {
                // SAFETY: the layout is alive during the call.
                let layout = match unsafe { objects.descriptors.layouts.get(layout.as_raw()) } {
                    Some(known) => known,
                    None => &Arc::default(),
                };
                let variable_count = variable_counts.get(index).copied().unwrap_or(0);
                pool.allocate(&objects.descriptors, set.as_raw(), layout, variable_count);
            }
        });
    });
    result
}

pub fn free_descriptor_sets(device: Hooked, call: Call<FreeDescriptorSets>) -> vk::Result {
    // SAFETY: the array has as many handles as the call counts, each null or alive.
    let sets = unsafe { ffi::slice(call.p_descriptor_sets, call.descriptor_set_count) };
    free(device, call.descriptor_pool, Some(sets));
    call.pass_on()
}

#[inline]
fn note_writes<T>(device: Hooked, work: impl FnOnce(&Descriptors) -> T) {
    if device.track(|objects| work(&objects.descriptors)).is_none() {
        device.features.lost_track(device.inner());
    }
}

#[inline(always)]
pub fn update_descriptor_sets(device: Hooked, call: Call<UpdateDescriptorSets>) {
    let written = |set: &Set, slots| device.features.slots_written(device.inner(), set, slots);
    // SAFETY: the writes and copies are valid, so their sets are alive during the call.
    note_writes(device, |descriptors| unsafe {
        let mut last = (vk::DescriptorSet::null(), None);
        for write in call.descriptor_writes() {
            if last.0 != write.dst_set {
                last = (write.dst_set, descriptors.set(write.dst_set));
            }
            if let Some(set) = last.1 {
                written(set, set.write(Update::of_write(write)));
            }
        }
        if call.descriptor_copy_count > 0 {
            note_copies(device, descriptors, call.descriptor_copies());
        }
    });
    call.pass_on();
}

/// Kept out of the hook, which then has registers for its writes.
///
/// # Safety
/// The copies are valid.
#[inline(never)]
unsafe fn note_copies(device: Hooked, descriptors: &Descriptors, copies: &[vk::CopyDescriptorSet]) {
    for copy in copies {
        // SAFETY: the sets of a valid copy are alive during the call.
        let sets = unsafe {
            descriptors
                .set(copy.src_set)
                .zip(descriptors.set(copy.dst_set))
        };
        if let Some((source, target)) = sets
            && let Some(slots) = target.copy_from(source, copy)
        {
            device.features.slots_written(device.inner(), target, slots);
        }
    }
}

#[inline(always)]
pub fn update_descriptor_set_with_template(
    device: Hooked,
    call: Call<UpdateDescriptorSetWithTemplate>,
) {
    // SAFETY: the set and the template are alive during the call, and the data is laid out as that says.
    note_writes(device, |descriptors| unsafe {
        let set = descriptors.set(call.descriptor_set)?;
        let template = descriptors.template(call.descriptor_update_template)?;
        for update in template.updates(call.p_data.cast()) {
            (device.features).slots_written(device.inner(), set, set.write(update));
        }
        Some(())
    });
    call.pass_on();
}
