//! A submit while profiling: the same call, with a readout around the command buffers of each batch.
//!
//! Inside the batch, the readout is covered by the application's own semaphores and fences.

use std::ptr;
use std::sync::Arc;

use ash::vk;
use crashtrace_profile::clock::Anchor;
use rustc_hash::FxHashMap;

use super::Profiler;
use super::collect::{self, Item, Lane};
use super::readout::Readout;
use super::recorder::Timing;
use crate::chain::{self, Chain};
use crate::device::Device;
use crate::health::Feature;
use crate::record::buffer;
use crate::record::recording::Recording;
use crate::{ffi, os, profile};

pub(super) struct Submitted {
    /// The tracker's serial, or a later one of another queue.
    pub serial: u64,
    pub frame: u64,
    pub thread: u64,
    pub call: (u64, u64),
    pub calibration: Option<Anchor>,
    pub batches: Vec<Batch>,
}

pub(super) struct Batch {
    pub recordings: Vec<Option<Arc<Recording>>>,
    /// Or why it has none.
    pub readout: Result<Readout, &'static str>,
}

/// Where the results of a recording are in the readout, and how often the batch runs it.
#[derive(Clone, Copy)]
pub(super) struct Placement {
    pub first_word: usize,
    pub runs: u32,
}

/// The timings of a batch's recordings and their secondaries, each once, and their places.
#[derive(Default)]
pub(super) struct Layout<'a> {
    timings: Vec<&'a Timing>,
    stamps: usize,
    pub placements: FxHashMap<*const Timing, Placement>,
}

impl<'a> Layout<'a> {
    pub fn of(recordings: &'a [Option<Arc<Recording>>]) -> Self {
        let mut layout = Self::default();
        recordings
            .iter()
            .flatten()
            .for_each(|each| layout.add(each));
        layout
    }

    fn add(&mut self, recording: &'a Recording) {
        if let Some(timing) = recording.timing.as_deref() {
            let first_word = 1 + self.stamps;
            let new = Placement {
                first_word,
                runs: 0,
            };
            let placement = self.placements.entry(timing).or_insert(new);
            placement.runs += 1;
            if placement.runs == 1 {
                self.timings.push(timing);
                self.stamps += timing.stamps.len();
            }
        }
        let secondaries = recording.secondaries.iter();
        secondaries
            .filter_map(|(_, secondary)| secondary.as_ref())
            .for_each(|secondary| self.add(secondary));
    }
}

/// `VkSubmitInfo` or `VkSubmitInfo2`. Each method needs a valid one.
pub trait Info: Copy {
    type Entry: Copy;
    unsafe fn entries<'a>(&self) -> &'a [Self::Entry];
    unsafe fn is_protected(&self) -> bool;
    fn handle(entry: &Self::Entry) -> vk::CommandBuffer;
    fn entry(handle: vk::CommandBuffer) -> Self::Entry;
    /// A copy with other command buffers, which needs `kept` to stay as it is.
    unsafe fn with(self, entries: &[Self::Entry], kept: &mut Kept) -> Option<Self>;
}

/// What the copy of a submit info points to besides its command buffers.
pub type Kept = Vec<(Chain, Vec<u32>)>;

impl Info for vk::SubmitInfo<'_> {
    type Entry = vk::CommandBuffer;

    unsafe fn entries<'a>(&self) -> &'a [Self::Entry] {
        // SAFETY: valid usage.
        unsafe { ffi::slice(self.p_command_buffers, self.command_buffer_count) }
    }

    unsafe fn is_protected(&self) -> bool {
        // SAFETY: valid usage.
        unsafe { chain::find::<vk::ProtectedSubmitInfo>(self.p_next) }
            .is_some_and(|info| info.protected_submit != vk::FALSE)
    }

    fn handle(entry: &Self::Entry) -> vk::CommandBuffer {
        *entry
    }

    fn entry(handle: vk::CommandBuffer) -> Self::Entry {
        handle
    }

    unsafe fn with(mut self, entries: &[Self::Entry], kept: &mut Kept) -> Option<Self> {
        self.command_buffer_count = entries.len() as u32;
        self.p_command_buffers = entries.as_ptr();
        // SAFETY: valid usage.
        if unsafe { chain::find::<vk::DeviceGroupSubmitInfo>(self.p_next) }.is_some() {
            // SAFETY: valid usage.
            let (mut chain, masks) = (unsafe { Chain::new(self.p_next) }, vec![1; entries.len()]);
            let group = chain.edit_as::<vk::DeviceGroupSubmitInfo>()?;
            group.command_buffer_count = self.command_buffer_count;
            group.p_command_buffer_device_masks = masks.as_ptr();
            self.p_next = chain.head();
            kept.push((chain, masks));
        }
        Some(self)
    }
}

impl Info for vk::SubmitInfo2<'_> {
    type Entry = vk::CommandBufferSubmitInfo<'static>;

    unsafe fn entries<'a>(&self) -> &'a [Self::Entry] {
        // SAFETY: valid usage.
        unsafe {
            ffi::slice(
                self.p_command_buffer_infos.cast(),
                self.command_buffer_info_count,
            )
        }
    }

    unsafe fn is_protected(&self) -> bool {
        self.flags.contains(vk::SubmitFlags::PROTECTED)
    }

    fn handle(entry: &Self::Entry) -> vk::CommandBuffer {
        entry.command_buffer
    }

    fn entry(handle: vk::CommandBuffer) -> Self::Entry {
        vk::CommandBufferSubmitInfo::default().command_buffer(handle)
    }

    unsafe fn with(mut self, entries: &[Self::Entry], _: &mut Kept) -> Option<Self> {
        self.command_buffer_info_count = entries.len() as u32;
        self.p_command_buffer_infos = entries.as_ptr().cast();
        Some(self)
    }
}

/// Passes a submit on by `call`, which takes `count` infos. It comes after the tracker has noted it.
///
/// # Safety
/// These are the arguments of the application's submit.
#[inline]
pub unsafe fn pass_on<I: Info>(
    device: &Device,
    queue: vk::Queue,
    (count, infos): (u32, *const I),
    call: impl FnOnce(*const I) -> vk::Result,
) -> vk::Result {
    if device.profiler.get().is_none() {
        return call(infos);
    }
    // SAFETY: the caller's promise.
    let prepare = |profiler: &Profiler| unsafe {
        Prepared::new(device, profiler, queue, ffi::slice(infos, count))
    };
    let Some(prepared) = profile::with(device, prepare).flatten() else {
        return call(infos);
    };
    let result = call(ptr::from_ref(&prepared.infos[..]).cast());
    profile::with(device, |profiler| {
        prepared.conclude(device, profiler, result)
    });
    result
}

struct Prepared<I: Info> {
    lane: Arc<Lane>,
    submitted: Submitted,
    infos: Vec<I>,
    lists: Vec<Vec<I::Entry>>,
    kept: Kept,
}

impl<I: Info> Prepared<I> {
    unsafe fn new(
        device: &Device,
        profiler: &Profiler,
        queue: vk::Queue,
        infos: &[I],
    ) -> Option<Self> {
        // Without the tracker, nothing tells when a readout is free again.
        if device.crashes.is_lost() || !device.health.works(Feature::Submissions) {
            return None;
        }
        let mut prepared = Self {
            lane: Lane::of(device, profiler, queue)?,
            submitted: Submitted {
                serial: device.queues.last_serial(),
                frame: device.queues.frame(),
                thread: os::thread_id(),
                call: (0, 0),
                // SAFETY: the application is making a call on the device.
                calibration: unsafe { profiler.calibration.anchor(device) },
                batches: Vec::new(),
            },
            infos: infos.to_vec(),
            lists: Vec::new(),
            kept: Kept::new(),
        };
        for (index, info) in infos.iter().enumerate() {
            // SAFETY: the info is valid.
            let entries = unsafe { info.entries() };
            if !entries.is_empty() {
                let handles = entries.iter().map(I::handle);
                // SAFETY: the application is submitting these buffers.
                let recordings: Vec<_> = handles.map(|it| unsafe { buffer::sealed(it) }).collect();
                // SAFETY: as above.
                let readout = unsafe { prepared.surround(device, profiler, index, &recordings) };
                prepared.submitted.batches.push(Batch {
                    recordings,
                    readout,
                });
            }
        }
        prepared.submitted.call.0 = profiler.calibration.now();
        (!prepared.submitted.batches.is_empty()).then_some(prepared)
    }

    unsafe fn surround(
        &mut self,
        device: &Device,
        profiler: &Profiler,
        index: usize,
        recordings: &[Option<Arc<Recording>>],
    ) -> Result<Readout, &'static str> {
        let (info, family) = (self.infos[index], self.lane.queue.family);
        profiler.families[family as usize].gap.map_or(Ok(()), Err)?;
        let mut supply = self.lane.supply.lock();
        (self.lane.returned.lock().drain(..)).for_each(|readout| supply.take_back(readout));
        // SAFETY: the info is valid, and the family has just been checked.
        unsafe {
            if info.is_protected() {
                return Err("a protected batch may hold no query");
            }
            let readout = supply.prepare(device, profiler, family, &Layout::of(recordings).timings);
            let readout = readout.ok_or("the layer could not record its own command buffers")?;
            let (before, after) = (I::entry(readout.before), I::entry(readout.after));
            let list = [&[before], info.entries(), &[after]].concat();
            let Some(changed) = info.with(&list, &mut self.kept) else {
                supply.take_back(readout);
                return Err("its submit chains a struct that is newer than the layer");
            };
            self.infos[index] = changed;
            self.lists.push(list);
            Ok(readout)
        }
    }

    fn conclude(mut self, device: &Device, profiler: &Profiler, result: vk::Result) {
        self.submitted.call.1 = profiler.calibration.now();
        if matches!(result, vk::Result::SUCCESS | vk::Result::ERROR_DEVICE_LOST) {
            collect::push(
                device,
                profiler,
                &self.lane,
                Item::Submitted(self.submitted),
            );
        } else {
            let batches = self.submitted.batches.into_iter();
            (self.lane.returned.lock()).extend(batches.filter_map(|batch| batch.readout.ok()));
        }
    }
}

/// A queue's label begins, or with no text ends.
#[inline]
pub fn queue_label(device: &Device, queue: vk::Queue, text: Option<&str>) {
    profile::with(device, |profiler| {
        let lane = Lane::of(device, profiler, queue)?;
        collect::push(device, profiler, &lane, Item::Label(text.map(Into::into)));
        Some(())
    });
}
