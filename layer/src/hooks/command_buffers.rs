//! The life of command buffers and their pools.

use std::cell::UnsafeCell;
use std::mem;
use std::sync::Arc;

use ash::vk;
use ash::vk::Handle;
use parking_lot::Mutex;
use rustc_hash::FxHashSet;

use super::hook::Hooked;
use super::objects;
use super::objects::create;
use crate::crash::device::WatchedDevice;
use crate::features::FeatureRecordings;
use crate::features::dispatch::Step;
use crate::track::{CommandPool, Finished, ObjectKind, QueueUse, Recorder, Recording, SharedName};
use crate::vk::generated::calls::{
    AllocateCommandBuffers, BeginCommandBuffer, CreateCommandPool, DestroyCommandPool,
    EndCommandBuffer, FreeCommandBuffers, ResetCommandBuffer, ResetCommandPool, TrimCommandPool,
};
use crate::vk::{Call, Registry, Shortcuts, ffi, health, key};

static BUFFERS: Registry<CommandBuffer> = Registry::new();
/// Most of those that have been begun and not ended.
static BEING_RECORDED: Shortcuts<CommandBuffer> = Shortcuts::new();

/// Aligned so that two threads that record never write to one cache line. A submit reads only the first.
#[repr(C, align(64))]
pub struct CommandBuffer {
    pub device: Arc<WatchedDevice>,
    finished: Mutex<Finished>,
    pub name: SharedName,
    /// No lock guards it: drivers record into write-combined memory, which every atomic operation flushes.
    state: UnsafeCell<RecordingState>,
}

// SAFETY: only `state` reaches the cell, and Vulkan lets one thread at a time use a command buffer.
unsafe impl Sync for CommandBuffer {}

pub struct RecordingState {
    pub recorder: Recorder,
    pub features: FeatureRecordings,
    /// Nothing follows this recording but what is on by default.
    pub is_usual: bool,
}

impl CommandBuffer {
    /// # Safety
    /// The command buffer is not freed during `'a`.
    #[inline]
    pub unsafe fn of<'a>(handle: vk::CommandBuffer) -> Option<&'a Self> {
        // SAFETY: only freeing the command buffer removes its entry.
        unsafe { BUFFERS.get(handle.as_raw()) }
    }

    pub fn share(handle: u64) -> Option<Arc<Self>> {
        BUFFERS.share(handle)
    }

    /// Quicker than `of`, and now and then `None` where that is not.
    ///
    /// # Safety
    /// This thread has the command buffer to itself during `'a`.
    #[inline(always)]
    pub unsafe fn being_recorded<'a>(handle: vk::CommandBuffer) -> Option<&'a Self> {
        // SAFETY: only a thread that has the command buffer begins, ends or frees it, and a drop removes it.
        unsafe { BEING_RECORDED.get(handle.as_raw()) }
    }

    /// # Safety
    /// This thread has the command buffer to itself, and holds no other result of this.
    #[inline]
    #[allow(
        clippy::mut_from_ref,
        reason = "Vulkan's external synchronisation stands in for a lock"
    )]
    pub unsafe fn state(&self) -> &mut RecordingState {
        // SAFETY: nothing else refers to the state, as this function requires.
        unsafe { &mut *self.state.get() }
    }
}

impl Drop for CommandBuffer {
    fn drop(&mut self) {
        // It may be freed in the middle of a recording.
        BEING_RECORDED.remove(self.state.get_mut().recorder.handle.as_raw(), self);
    }
}

/// What this command buffer would run if it were submitted now.
///
/// # Safety
/// The command buffer is not freed during the call.
pub unsafe fn sealed(handle: vk::CommandBuffer) -> Option<Arc<Recording>> {
    // SAFETY: the command buffer outlives this call, as this function requires.
    let buffer = unsafe { CommandBuffer::of(handle) }?;
    (buffer.device.health.recording.works()).then(|| buffer.finished.lock().sealed.clone())?
}

pub fn forget_all(device: &Arc<WatchedDevice>) {
    BUFFERS.remove_where(|buffer| Arc::ptr_eq(&buffer.device, device));
}

fn with_pool<T>(
    device: Hooked,
    pool: vk::CommandPool,
    work: impl FnOnce(&mut CommandPool) -> T,
) -> Option<T> {
    health::contain(|| {
        device.objects.update(pool, |kind| match kind {
            ObjectKind::CommandPool(pool) => Some(work(pool)),
            _ => None,
        })
    })?
}

/// Gives back the memory of the logs that the buffers no longer need, or else of all.
///
/// # Safety
/// No other thread uses their pool.
unsafe fn release(handles: impl IntoIterator<Item = u64>, keep_since: Option<u64>) {
    health::contain(|| {
        for buffer in handles.into_iter().filter_map(CommandBuffer::share) {
            buffer.finished.lock().release(keep_since);
            if keep_since.is_none() {
                // SAFETY: nobody records it, as this thread has its pool.
                let RecordingState {
                    recorder, features, ..
                } = unsafe { buffer.state() };
                (recorder.log, recorder.bound, *features) = Default::default();
            }
        }
    });
}

pub fn create_command_pool(device: Hooked, call: Call<CreateCommandPool>) -> vk::Result {
    create(device, call, |info| {
        let queue = QueueUse {
            family: info.queue_family_index,
            is_protected: info.flags.contains(vk::CommandPoolCreateFlags::PROTECTED),
        };
        ObjectKind::CommandPool(Box::new(CommandPool {
            queue,
            buffers: FxHashSet::default(),
            reset_at: 0,
        }))
    })
}

pub fn destroy_command_pool(device: Hooked, call: Call<DestroyCommandPool>) {
    let buffers = with_pool(device, call.command_pool, |pool| {
        mem::take(&mut pool.buffers)
    });
    health::contain(|| {
        buffers
            .iter()
            .flatten()
            .for_each(|it| drop(BUFFERS.remove(*it)))
    });
    objects::destroy(device, call);
}

pub fn reset_command_pool(device: Hooked, call: Call<ResetCommandPool>) -> vk::Result {
    let releases = (call.flags).contains(vk::CommandPoolResetFlags::RELEASE_RESOURCES);
    let released = with_pool(device, call.command_pool, |pool| {
        pool.reset_at = key::next_epoch();
        releases.then(|| pool.buffers.clone())
    });
    // SAFETY: the application has the pool to itself for this call.
    unsafe { release(released.flatten().unwrap_or_default(), None) };
    call.pass_on()
}

pub fn trim_command_pool(device: Hooked, call: Call<TrimCommandPool>) {
    if let Some((buffers, reset_at)) = with_pool(device, call.command_pool, |it| {
        (it.buffers.clone(), it.reset_at)
    }) {
        // SAFETY: the application has the pool to itself for this call.
        unsafe { release(buffers, Some(reset_at)) };
    }
    call.pass_on();
}

pub fn reset_command_buffer(_: Hooked, call: Call<ResetCommandBuffer>) -> vk::Result {
    let releases = (call.flags).contains(vk::CommandBufferResetFlags::RELEASE_RESOURCES);
    // SAFETY: the application has the buffer's pool to itself for this call.
    unsafe { release(releases.then_some(call.command_buffer.as_raw()), None) };
    call.pass_on()
}

pub fn allocate_command_buffers(device: Hooked, call: Call<AllocateCommandBuffers>) -> vk::Result {
    let (info, out) = (call.allocate_info(), call.p_command_buffers);
    let result = call.pass_on();
    let Some(shared) = device.share().filter(|_| result == vk::Result::SUCCESS) else {
        return result;
    };
    // SAFETY: on success the driver has written as many handles as the info counts.
    let allocated = unsafe { ffi::slice(out, info.command_buffer_count) };
    let queue = with_pool(device, info.command_pool, |pool| {
        pool.buffers.extend(allocated.iter().map(|it| it.as_raw()));
        pool.queue
    });
    // Never left out: a feature may have to add commands for what it has changed elsewhere.
    for handle in allocated {
        let is_secondary = info.level == vk::CommandBufferLevel::SECONDARY;
        let buffer = CommandBuffer {
            device: Arc::clone(&shared),
            finished: Mutex::default(),
            name: SharedName::default(),
            state: UnsafeCell::new(RecordingState {
                recorder: Recorder {
                    handle: *handle,
                    queue,
                    is_secondary,
                    ..Recorder::default()
                },
                features: FeatureRecordings::default(),
                is_usual: true,
            }),
        };
        BUFFERS.insert(handle.as_raw(), Arc::new(buffer));
    }
    result
}

pub fn free_command_buffers(device: Hooked, call: Call<FreeCommandBuffers>) {
    // SAFETY: the array has as many handles as the call counts, each null or alive.
    let buffers = unsafe { ffi::slice(call.p_command_buffers, call.command_buffer_count) };
    with_pool(device, call.command_pool, |pool| {
        buffers
            .iter()
            .for_each(|it| _ = pool.buffers.remove(&it.as_raw()))
    });
    health::contain(|| {
        buffers
            .iter()
            .for_each(|it| drop(BUFFERS.remove(it.as_raw())))
    });
    call.pass_on();
}

pub fn begin_command_buffer(device: Hooked, call: Call<BeginCommandBuffer>) -> vk::Result {
    // SAFETY: the command buffer is alive, and this thread has it to itself for the call.
    let found = unsafe { CommandBuffer::of(call.command_buffer).map(|it| (it, it.state())) };
    if let Some((buffer, state)) = found {
        BEING_RECORDED.add(call.command_buffer.as_raw(), buffer);
        let recorder = &mut state.recorder;
        recorder.bound = None;
        let begun = device.health.recording.run(|| {
            buffer.finished.lock().recycle(&mut recorder.log);
            (recorder.log.name).get_or_insert_with(|| Arc::clone(&buffer.name));
            // SAFETY: the info is the application's for this command buffer.
            unsafe { recorder.begin(call.begin_info()) };
        });
        let step = &mut Step {
            device: device.inner(),
            recorder,
            is_tracked: begun.is_some(),
        };
        state.is_usual = device.features.begin_recording(step, &mut state.features)
            && state.recorder.bound.is_none();
    }
    call.pass_on()
}

pub fn end_command_buffer(device: Hooked, call: Call<EndCommandBuffer>) -> vk::Result {
    // SAFETY: the command buffer is alive, and this thread has it to itself for the call.
    let found = unsafe { CommandBuffer::of(call.command_buffer).map(|it| (it, it.state())) };
    if let Some((buffer, state)) = found {
        BEING_RECORDED.remove(call.command_buffer.as_raw(), buffer);
        let (recorder, recording) = (&mut state.recorder, &device.health.recording);
        let step = &mut Step {
            device: device.inner(),
            recorder,
            is_tracked: recording.works(),
        };
        device.features.end_recording(step, &mut state.features);
        recorder.bound = None;
        recording.run(|| buffer.finished.lock().seal(&mut recorder.log));
    }
    call.pass_on()
}
