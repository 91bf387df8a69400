//! What recording does for each kind of command, beyond keeping its arguments.

use std::ops::Range;

use ash::vk::{self, Handle};
use crashtrace_dump::{IndirectLayout, Work};

use super::recording::{MAX_LABEL_DEPTH, OpenLabel, Recording, extend};
use super::schema::{CommandInfo, Role};
use super::{barrier, buffer};
use crate::chain;
use crate::ffi::{self, AnyFunction};
use crate::markers::Writer;
use crate::objects::descriptors;

#[derive(Clone, Copy)]
pub enum Next {
    PassOn,
    /// A barrier that carries a marker.
    AlreadyPassedOn,
    MarkActionEnd,
    MarkPassEnd,
}

/// `VkPushDataInfoEXT`, which is newer than ash.
#[repr(C)]
struct PushDataInfo {
    header: vk::BaseInStructure<'static>,
    offset: u32,
    data: *const u8,
    size: usize,
}

/// # Safety
/// `info` is `COMMANDS[command]`, `words` are its valid arguments, and `next` is the next layer's function for it.
#[cfg_attr(not(debug_assertions), inline(always))]
pub unsafe fn record(
    writer: &mut Writer,
    command: u16,
    info: &CommandInfo,
    words: &[u64],
    next: AnyFunction,
) -> Next {
    if writer.log.is_full() {
        writer.give_up("the command buffer is too long: its last commands are not recorded");
        return Next::PassOn;
    }
    // SAFETY: the caller's promise.
    unsafe {
        // Markers that come before the command are written first, so that they name its index.
        let (extra, step) = prepare(writer, info.role, words);
        let pack = info.arguments.pack;
        writer.log.push(
            command,
            &extra,
            #[cfg_attr(not(debug_assertions), inline(always))]
            |room| pack(room, words.as_ptr().cast()),
        );
        crate::profile::recorder::on_command(writer, command, info, words);
        match info.role {
            Role::Barrier | Role::Barrier2 if writer.marks_behind_barriers() => {
                barrier::pass_on_with_marker(writer, info.role, words, &extra, next)
            }
            _ => step,
        }
    }
}

#[cfg_attr(not(debug_assertions), inline(always))]
unsafe fn prepare(writer: &mut Writer, role: Role, words: &[u64]) -> (Range<u32>, Next) {
    let mut step = Next::PassOn;
    let mut action = |writer: &mut Writer, work| {
        if writer.before_action(work) {
            step = Next::MarkActionEnd;
        }
    };
    if role.ends_run() {
        writer.end_run();
    }
    let mut extra = 0..0;
    // SAFETY: each role belongs to commands with the arguments that its arm reads.
    unsafe {
        match role {
            Role::Indirect(work, IndirectLayout::Dispatch) => {
                action(writer, work);
                extra = writer.copy_indirect_arguments(vk::Buffer::from_raw(words[0]), words[1]);
            }
            Role::Action(work) | Role::Indirect(work, _) => action(writer, work),
            Role::WaitEvents => {
                action(writer, Work::Other);
                let events = ffi::slice(words[1] as *const u64, words[0] as u32);
                extra = extend(&mut writer.log.waited_events, events.iter().copied());
            }
            Role::Barrier => writer.before_barrier(),
            Role::Barrier2 => {
                writer.before_barrier();
                extra = barrier::record_dependencies(writer.log, &*(words[0] as *const _));
            }
            Role::BeginRenderPass => {
                writer.before_pass(vk::RenderingFlags::empty());
                let info = &*(words[0] as *const vk::RenderPassBeginInfo);
                if let Some(imageless) =
                    chain::find::<vk::RenderPassAttachmentBeginInfo>(info.p_next)
                {
                    let views = ffi::slice(imageless.p_attachments, imageless.attachment_count);
                    extra = extend(
                        &mut writer.log.handles,
                        views.iter().map(|view| view.as_raw()),
                    );
                }
            }
            Role::BeginRendering => {
                writer.before_pass((*(words[0] as *const vk::RenderingInfo)).flags)
            }
            Role::EndPass => (extra, step) = (0..writer.pass_suspends().into(), Next::MarkPassEnd),
            Role::BeginUnmarkable => writer.set_unmarkable(true),
            Role::EndUnmarkable => writer.set_unmarkable(false),
            Role::Execute => {
                extra = execute(writer, ffi::slice(words[1] as *const _, words[0] as u32))
            }
            Role::BeginLabel => {
                let index = writer.log.entries.len() as u32;
                writer.log.open_labels.push(OpenLabel::Entry(index));
            }
            Role::EndLabel => writer.log.close_label(),
            Role::PushData => {
                let info = &*(words[0] as *const PushDataInfo);
                extra = extend(
                    &mut writer.log.bytes,
                    ffi::slice(info.data, info.size as u32).iter().copied(),
                );
            }
            Role::PushDescriptors => {
                extra = push(
                    writer.log,
                    ffi::slice(words[4] as *const _, words[3] as u32),
                )
            }
            Role::PushDescriptors2 => {
                let info = &*(words[0] as *const vk::PushDescriptorSetInfoKHR);
                extra = push(
                    writer.log,
                    ffi::slice(info.p_descriptor_writes, info.descriptor_write_count),
                );
            }
            Role::PushTemplate => {
                extra = push_template(writer, Handle::from_raw(words[0]), words[3] as *const u8)
            }
            Role::PushTemplate2 => {
                let info = &*(words[0] as *const vk::PushDescriptorSetWithTemplateInfoKHR);
                extra = push_template(writer, info.descriptor_update_template, info.p_data.cast());
            }
            _ => {}
        }
    }
    (extra, step)
}

unsafe fn execute(writer: &mut Writer, secondaries: &[vk::CommandBuffer]) -> Range<u32> {
    let start = writer.log.secondaries.len() as u32;
    for handle in secondaries {
        // SAFETY: valid usage: the secondary is alive.
        let recording = unsafe { buffer::sealed(*handle) };
        writer.execute(recording.as_deref());
        if let Some(secondary) = &recording {
            (0..secondary.closed_labels).for_each(|_| writer.log.close_label());
            writer.log.open_labels.extend(
                secondary
                    .labels_left_open()
                    .take(MAX_LABEL_DEPTH)
                    .map(OpenLabel::Text),
            );
        }
        writer.log.secondaries.push((handle.as_raw(), recording));
    }
    start..writer.log.secondaries.len() as u32
}

unsafe fn push(log: &mut Recording, writes: &[vk::WriteDescriptorSet]) -> Range<u32> {
    // SAFETY: valid usage.
    extend(
        &mut log.descriptors,
        writes
            .iter()
            .flat_map(|write| unsafe { descriptors::Update::of_write(write) }.written()),
    )
}

unsafe fn push_template(
    writer: &mut Writer,
    template: vk::DescriptorUpdateTemplate,
    data: *const u8,
) -> Range<u32> {
    // SAFETY: valid usage: the template is alive, and the data is laid out as it says.
    unsafe {
        let template = writer.device.objects.descriptors.template(template);
        let updates = template
            .into_iter()
            .flat_map(|template| template.updates(data));
        extend(
            &mut writer.log.descriptors,
            updates.flat_map(descriptors::Update::written),
        )
    }
}
