//! The way of every `vkCmd*`: into the log, past the features, and on to the next layer.

use ash::vk;

use super::command_buffers;
use super::command_buffers::CommandBuffer;
use crate::crash::device::WatchedDevice;
use crate::features::dispatch::Step;
use crate::track::Command;
use crate::vk::generated::commands::COMMANDS;
use crate::vk::{AnyFunction, Live, Number, Role, Which};

/// The hook of `COMMANDS[$index]`.
macro_rules! command_hook {
    ($name:ident, $index:literal, $returns:ty $(, $argument:ident: $type:ty)*) => {
        unsafe extern "system" fn $name(handle: vk::CommandBuffer $(, $argument: $type)*) -> $returns {
            type Next = unsafe extern "system" fn(vk::CommandBuffer $(, $type)*) -> $returns;

            /// One more call, with the same arguments, so that the hook need not save them.
            #[cold]
            #[inline(never)]
            unsafe extern "system" fn slowly(handle: vk::CommandBuffer $(, $argument: $type)*, caller: usize) -> $returns {
                let words = [$($crate::hooks::commands::Word::word($argument)),*];
                // SAFETY: the application is recording this command, and `next` is the function of its name.
                unsafe {
                    $crate::hooks::commands::record_slowly($index, handle, caller, &words, &move |next| {
                        std::mem::transmute::<$crate::vk::ffi::AnyFunction, Next>(next)(handle $(, $argument)*)
                    })
                }
            }

            let caller = if const { $crate::vk::generated::commands::COMMANDS[$index].role.is_action() } {
                static SLOT: $crate::vk::stack::ReturnSlot = $crate::vk::stack::ReturnSlot::new();
                // SAFETY: this is the slot's only place, and the hook is running.
                unsafe { SLOT.read($crate::vk::stack::Registers::here()) }
            } else {
                0
            };
            // SAFETY: the application is recording this command, and `next` is the function of its name.
            unsafe {
                let result = $crate::hooks::commands::record(
                    $crate::vk::Number::<$index>,
                    handle,
                    caller,
                    move || [$($crate::hooks::commands::Word::word($argument)),*],
                    move |next| std::mem::transmute::<$crate::vk::ffi::AnyFunction, Next>(next)(handle $(, $argument)*),
                    #[cfg_attr(not(debug_assertions), inline(always))]
                    move || slowly(handle $(, $argument)*, caller),
                );
                // A planted panic looks for its hook on the stack, which a tail call would leave.
                if cfg!(debug_assertions) { std::hint::black_box(result) } else { result }
            }
        }
    };
}
pub(super) use command_hook;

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

/// A hook's own copy, for the usual case. It leaves all else to `slowly`, before it has changed anything.
///
/// `words` gives a new copy of the arguments each time, so that a rare path which needs them in
/// memory does not put them there for all.
///
/// # Safety
/// This thread is recording the command buffer, and the words are valid arguments of that command.
#[cfg_attr(not(debug_assertions), inline(always))]
pub unsafe fn record<const INDEX: u16, const WORDS: usize, T: Default>(
    which: Number<INDEX>,
    handle: vk::CommandBuffer,
    caller: usize,
    words: impl Fn() -> [u64; WORDS],
    pass_on: impl Fn(AnyFunction) -> T,
    slowly: impl FnOnce() -> T,
) -> T {
    let is_only_logged = const { COMMANDS[INDEX as usize].role.is_only_logged() };
    let has_plain_entry = const { COMMANDS[INDEX as usize].role.has_plain_entry() };
    // SAFETY: the command buffer and its device are alive while this thread records it, and the
    // words are valid.
    unsafe {
        let Some(buffer) = CommandBuffer::being_recorded(handle) else {
            return slowly();
        };
        let next = buffer.device.next.commands[usize::from(INDEX)];
        let Some(next) = next.filter(|_| is_only_logged || buffer.state().is_usual) else {
            return slowly();
        };
        if const { COMMANDS[INDEX as usize].role.is_action() } {
            buffer.state().recorder.caller = caller;
        }
        let is_tracked = match has_plain_entry {
            true => log_in_place(which, buffer, &words()),
            false => log(which, buffer, &words()),
        };
        if has_plain_entry && !is_tracked {
            slowly()
        } else if is_only_logged {
            pass_on(next)
        } else {
            take_steps(which, buffer, is_tracked, words, move || pass_on(next))
        }
    }
}

/// One copy for all hooks, which tells every feature and lets the log grow.
///
/// # Safety
/// As for `record`.
#[inline(never)]
pub unsafe fn record_slowly<T: Default>(
    index: u16,
    handle: vk::CommandBuffer,
    caller: usize,
    words: &[u64],
    pass_on: &dyn Fn(AnyFunction) -> T,
) -> T {
    // SAFETY: the command buffer and its device are alive while this thread records it, and the
    // words are valid.
    unsafe {
        let Some(buffer) = CommandBuffer::of(handle) else {
            return next_of_unknown(handle, index)
                .map(pass_on)
                .unwrap_or_default();
        };
        let Some(next) = buffer.device.next.commands[usize::from(index)] else {
            return T::default();
        };
        buffer.state().recorder.caller = caller;
        let is_tracked = log(index, buffer, words);
        match index.role().is_only_logged() {
            true => pass_on(next),
            false => take_steps(index, buffer, is_tracked, || words, || pass_on(next)),
        }
    }
}

/// `is_tracked` says that the command is the newest in the log.
///
/// # Safety
/// As for `record`.
#[cfg_attr(not(debug_assertions), inline(always))]
unsafe fn take_steps<W: Which, Words: AsRef<[u64]>, T: Default>(
    which: W,
    buffer: &CommandBuffer,
    is_tracked: bool,
    words: impl Fn() -> Words,
    pass_on: impl Fn() -> T,
) -> T {
    // SAFETY: this thread is recording the command buffer, which keeps its device alive.
    let (device, state) = unsafe { (Live::new(&*buffer.device), buffer.state()) };
    let (recorder, own) = (&mut state.recorder, &mut state.features);
    // SAFETY: the words are this command's valid arguments, and what they point to lasts for the call.
    let command = unsafe { Command::read(which.role(), words().as_ref()) };
    if is_tracked {
        recorder.arrive_at(command);
    }
    if !W::IS_CONSTANT
        && let Some(bound) = &mut recorder.bound
    {
        bound.follow(&device.objects, command);
    }
    let (features, device) = (&device.features, device.inner());
    let step = &mut Step {
        device,
        recorder,
        is_tracked,
    };
    let needs_more = features.before_command::<W>(step, own, command);
    if is_tracked {
        step.recorder.leave(command);
    }
    if !needs_more {
        return pass_on();
    }
    if features.replace_command::<W>(step, own, command) {
        return T::default();
    }
    let result = pass_on();
    // SAFETY: the words are still this command's valid arguments.
    let command = unsafe { Command::read(which.role(), words().as_ref()) };
    features.after_command(
        &mut Step {
            device,
            recorder,
            is_tracked,
        },
        own,
        command,
    );
    result
}

/// Says whether the command is now the newest in the log.
///
/// # Safety
/// As for `record`.
#[cfg_attr(not(debug_assertions), inline(always))]
unsafe fn log(which: impl Which, buffer: &CommandBuffer, words: &[u64]) -> bool {
    // SAFETY: this thread is recording the command buffer.
    let (device, recorder) = (&buffer.device, unsafe { &mut buffer.state().recorder });
    device.health.recording.run(
        #[cfg_attr(not(debug_assertions), inline(always))]
        || {
            let has_room = recorder.has_room();
            if has_room {
                // SAFETY: the words are valid, and a secondary is alive while it is executed.
                let extra = unsafe {
                    let command = Command::read(which.role(), words);
                    recorder.keep_extra(&device.objects, command, |it| command_buffers::sealed(it))
                };
                let pack = which.pack();
                recorder.log.push(
                    which.index(),
                    &extra,
                    #[cfg_attr(not(debug_assertions), inline(always))]
                    // SAFETY: the words are laid out as the command's arguments, and are valid.
                    |room| unsafe { pack(room, words.as_ptr().cast()) },
                );
            }
            has_room
        },
    ) == Some(true)
}

/// As `log` for a command with a plain entry, unless it is long or the log would have to grow.
///
/// # Safety
/// As for `record`.
#[cfg_attr(not(debug_assertions), inline(always))]
unsafe fn log_in_place(which: impl Which, buffer: &CommandBuffer, words: &[u64]) -> bool {
    // SAFETY: this thread is recording the command buffer.
    let (log, pack) = (unsafe { &mut buffer.state().recorder.log }, which.pack());
    buffer.device.health.recording.run(
        #[cfg_attr(not(debug_assertions), inline(always))]
        || {
            log.push_in_place(
                which.index(),
                // Three image barriers are already too long for the short way.
                matches!(which.role(), Role::Barrier),
                #[cfg_attr(not(debug_assertions), inline(always))]
                // SAFETY: the words are laid out as the command's arguments, and are valid.
                |room| unsafe { pack(room, words.as_ptr().cast()) },
            )
        },
    ) == Some(true)
}

/// # Safety
/// The command buffer is alive.
#[cold]
unsafe fn next_of_unknown(handle: vk::CommandBuffer, command: u16) -> Option<AnyFunction> {
    // SAFETY: the command buffer is alive, as this function requires.
    unsafe { WatchedDevice::of(handle) }?.next.commands[usize::from(command)]
}
