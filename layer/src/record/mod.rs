//! Recording: every `vkCmd*` appends a plain record to its command buffer's own log.

pub mod arguments;
mod barrier;
pub mod buffer;
pub mod pack;
pub mod recording;
mod roles;
pub mod schema;

use ash::vk;

use crate::device;
use crate::ffi::AnyFunction;
use crate::generated::commands::COMMANDS;
use crate::health::Feature;
use crate::markers::Writer;
use buffer::CommandBuffer;
use roles::Next;

/// The hook of one `vkCmd*`.
macro_rules! command_hook {
    ($name:ident, $index:literal, $returns:ty $(, $argument:ident: $type:ty)*) => {
        unsafe extern "system" fn $name(handle: ash::vk::CommandBuffer $(, $argument: $type)*) -> $returns {
            type Next = unsafe extern "system" fn(ash::vk::CommandBuffer $(, $type)*) -> $returns;
            let words = [$($crate::record::Word::word($argument)),*];
            // SAFETY: valid usage, and the next function is the one of this name.
            unsafe {
                let Some(call) = $crate::record::enter::<$index>(handle, &words) else { return Default::default() };
                let result = std::mem::transmute::<$crate::ffi::AnyFunction, Next>(call.next)(handle $(, $argument)*);
                call.leave();
                result
            }
        }
    };
}
pub(crate) use command_hook;

/// An argument, as the log holds it.
pub trait Word {
    fn word(self) -> u64;
}

macro_rules! integer_words {
    ($($type:ty),+) => {$(
        impl Word for $type {
            #[inline]
            fn word(self) -> u64 {
                self as u64
            }
        }
    )+};
}
integer_words!(u16, u32, u64, usize);

impl Word for f32 {
    #[inline]
    fn word(self) -> u64 {
        self.to_bits().into()
    }
}

/// A command on its way to the next layer.
pub struct Call<'a> {
    pub next: AnyFunction,
    /// Present only if a marker may follow the command.
    follow_up: Option<(&'a CommandBuffer, Next)>,
}

/// Records a command. `None` means that nothing is left to pass on.
///
/// Each hook has its own copy, in which only what that command needs is left.
///
/// # Safety
/// `words` are valid arguments of `COMMANDS[COMMAND]` on this command buffer.
#[cfg_attr(not(debug_assertions), inline(always))]
pub unsafe fn enter<'a, const COMMAND: u16>(
    handle: vk::CommandBuffer,
    words: &[u64],
) -> Option<Call<'a>> {
    // SAFETY: the caller's promise.
    unsafe {
        let Some(buffer) = CommandBuffer::of(handle) else {
            return Some(Call {
                next: next_of_unknown(handle, COMMAND)?,
                follow_up: None,
            });
        };
        let next = buffer.next(COMMAND)?;
        match buffer
            .device
            .health
            .run(
                Feature::Recording,
                #[cfg_attr(not(debug_assertions), inline(always))]
                || {
                    roles::record(
                        &mut buffer.writer(),
                        COMMAND,
                        const { &COMMANDS[COMMAND as usize] },
                        words,
                        next,
                    )
                },
            )
            .unwrap_or(Next::PassOn)
        {
            Next::AlreadyPassedOn => None,
            Next::PassOn => Some(Call {
                next,
                follow_up: None,
            }),
            step => Some(Call {
                next,
                follow_up: Some((buffer, step)),
            }),
        }
    }
}

/// # Safety
/// The command buffer is alive.
#[cold]
unsafe fn next_of_unknown(handle: vk::CommandBuffer, command: u16) -> Option<AnyFunction> {
    // SAFETY: the caller's promise.
    unsafe { device::of(handle) }?.next.commands[usize::from(command)]
}

impl Call<'_> {
    /// # Safety
    /// It is still the call that `enter` recorded.
    #[inline]
    pub unsafe fn leave(self) {
        if let Some((buffer, step)) = self.follow_up {
            // SAFETY: the caller's promise.
            follow_up(unsafe { buffer.writer() }, step);
        }
    }
}

fn follow_up(mut writer: Writer, step: Next) {
    writer.device.health.run(Feature::Recording, || match step {
        Next::MarkPassEnd => writer.after_pass(),
        _ => writer.after_action(),
    });
}

/// Notes one of the application's checkpoints, which needs no support from the driver.
pub fn checkpoint(Writer { device, log, .. }: Writer, marker: u64) {
    device.health.run(Feature::Recording, || {
        if !log.is_full() {
            let extra = recording::extend(&mut log.handles, [marker]);
            log.push(recording::CHECKPOINT, &extra, |room| Some(room));
        }
    });
}
