//! The application's pipeline barriers, and the portable markers that ride on them.

use std::mem::transmute;
use std::ops::Range;

use ash::vk::{self, PipelineStageFlags as Stages, PipelineStageFlags2 as Stages2};
use crashtrace_dump::{Dependency, Hex};

use super::recording::{Recording, part};
use super::roles::Next;
use super::schema::Role;
use crate::ffi::{self, AnyFunction};
use crate::markers::Writer;

/// Most barriers have few members, and then widening one allocates nothing.
const INLINE_BARRIERS: usize = 8;

/// # Safety
/// `info` is valid.
pub unsafe fn record_dependencies(log: &mut Recording, info: &vk::DependencyInfo) -> Range<u32> {
    let start = log.dependencies.len();
    let mut add = |source: u64, destination: u64| {
        let dependency = Dependency {
            source: Hex(source),
            destination: Hex(destination),
        };
        if log.dependencies[start..].last() != Some(&dependency) {
            log.dependencies.push(dependency);
        }
    };
    // SAFETY: the caller's promise.
    let (memory, buffers, images) = unsafe {
        (
            ffi::slice(info.p_memory_barriers, info.memory_barrier_count),
            ffi::slice(
                info.p_buffer_memory_barriers,
                info.buffer_memory_barrier_count,
            ),
            ffi::slice(
                info.p_image_memory_barriers,
                info.image_memory_barrier_count,
            ),
        )
    };
    for barrier in memory {
        add(
            barrier.src_stage_mask.as_raw(),
            barrier.dst_stage_mask.as_raw(),
        );
    }
    // Half of an ownership transfer's masks are ignored, so it orders nothing on this queue.
    for barrier in buffers
        .iter()
        .filter(|each| each.src_queue_family_index == each.dst_queue_family_index)
    {
        add(
            barrier.src_stage_mask.as_raw(),
            barrier.dst_stage_mask.as_raw(),
        );
    }
    for barrier in images
        .iter()
        .filter(|each| each.src_queue_family_index == each.dst_queue_family_index)
    {
        add(
            barrier.src_stage_mask.as_raw(),
            barrier.dst_stage_mask.as_raw(),
        );
    }
    start as u32..log.dependencies.len() as u32
}

/// If a portable marker is due, passes the barrier on with the transfer stage added to its
/// destination, and writes the marker behind it.
///
/// # Safety
/// `words` are valid arguments of a barrier command with this role, and `next` is the next layer's function for it.
#[cfg_attr(not(debug_assertions), inline(always))]
pub unsafe fn pass_on_with_marker(
    writer: &mut Writer,
    role: Role,
    words: &[u64],
    dependencies: &Range<u32>,
    next: AnyFunction,
) -> Next {
    let all_sources = match role {
        Role::Barrier => words[0],
        _ => part(&writer.log.dependencies, dependencies)
            .iter()
            .fold(0, |all, each| all | each.source.0),
    };
    let sources = Stages2::from_raw(all_sources) & !(Stages2::HOST | Stages2::TOP_OF_PIPE);
    let Some(slot) = writer.slot_behind_barrier(sources) else {
        return Next::PassOn;
    };
    // Another execution of a simultaneous-use buffer writes the same word.
    let follows_own_write = writer.log.simultaneous;
    let handle = writer.handle;
    // SAFETY: the caller's promise; the additions need only the transfer stage, which this queue has.
    unsafe {
        if role == Role::Barrier {
            let own = vk::BufferMemoryBarrier::default()
                .src_access_mask(vk::AccessFlags::TRANSFER_WRITE)
                .dst_access_mask(vk::AccessFlags::TRANSFER_WRITE)
                .src_queue_family_index(vk::QUEUE_FAMILY_IGNORED)
                .dst_queue_family_index(vk::QUEUE_FAMILY_IGNORED)
                .buffer(slot.buffer)
                .offset(slot.offset)
                .size(4);
            let added_source = if follows_own_write {
                Stages::TRANSFER
            } else {
                Stages::empty()
            };
            let buffers = ffi::slice(words[6] as *const vk::BufferMemoryBarrier, words[5] as u32);
            with_added(buffers, follows_own_write.then_some(own), |buffers| {
                transmute::<AnyFunction, vk::PFN_vkCmdPipelineBarrier>(next)(
                    handle,
                    Stages::from_raw(words[0] as u32) | added_source,
                    Stages::from_raw(words[1] as u32) | Stages::TRANSFER,
                    vk::DependencyFlags::from_raw(words[2] as u32),
                    words[3] as u32,
                    words[4] as *const _,
                    buffers.len() as u32,
                    buffers.as_ptr(),
                    words[7] as u32,
                    words[8] as *const _,
                );
            });
        } else {
            let info = &*(words[0] as *const vk::DependencyInfo);
            let order = vk::MemoryBarrier2::default()
                .src_stage_mask(sources)
                .dst_stage_mask(Stages2::ALL_TRANSFER);
            let own = vk::BufferMemoryBarrier2::default()
                .src_stage_mask(Stages2::ALL_TRANSFER)
                .src_access_mask(vk::AccessFlags2::TRANSFER_WRITE)
                .dst_stage_mask(Stages2::ALL_TRANSFER)
                .dst_access_mask(vk::AccessFlags2::TRANSFER_WRITE)
                .src_queue_family_index(vk::QUEUE_FAMILY_IGNORED)
                .dst_queue_family_index(vk::QUEUE_FAMILY_IGNORED)
                .buffer(slot.buffer)
                .offset(slot.offset)
                .size(4);
            let buffers = ffi::slice(
                info.p_buffer_memory_barriers,
                info.buffer_memory_barrier_count,
            );
            with_added(
                ffi::slice(info.p_memory_barriers, info.memory_barrier_count),
                Some(order),
                |memory| {
                    with_added(buffers, follows_own_write.then_some(own), |buffers| {
                        let widened = info.memory_barriers(memory).buffer_memory_barriers(buffers);
                        transmute::<AnyFunction, vk::PFN_vkCmdPipelineBarrier2>(next)(
                            handle, &widened,
                        );
                    });
                },
            );
        }
    }
    writer.mark_behind_barrier(slot, sources);
    Next::AlreadyPassedOn
}

#[inline]
fn with_added<T: Copy>(original: &[T], added: Option<T>, use_all: impl FnOnce(&[T])) {
    match added {
        None => use_all(original),
        Some(added) if original.len() < INLINE_BARRIERS => {
            let mut all = [added; INLINE_BARRIERS];
            all[..original.len()].copy_from_slice(original);
            use_all(&all[..=original.len()]);
        }
        Some(added) => use_all(&[original, &[added]].concat()),
    }
}
