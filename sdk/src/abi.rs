//! The binary interface between an application and the layer; `include/crashtrace.h` in Rust.
//!
//! Each struct begins with its size in bytes and only ever grows at its end. Enumerations are
//! plain integers, so that a value from a newer release is not undefined behaviour. Strings end
//! with NUL. A pointer given to a function is valid only until that function returns.

use std::ffi::{CStr, c_char, c_void};
use std::mem::{MaybeUninit, offset_of};
use std::path::PathBuf;

use ash::vk;

/// The name under which `vkGetDeviceProcAddr` gives a [`GetApi`].
pub const GET_API_NAME: &CStr = c"vkGetCrashtraceApi";

/// Returns a table that lives as long as the process.
pub type GetApi = unsafe extern "system" fn() -> *const Api;

/// Done. The callbacks are replaced, and no old one is running.
pub const RESULT_OK: u32 = 0;
/// The layer is absent, or does not know the device. Nothing was stored.
pub const RESULT_UNAVAILABLE: u32 = 1;
/// The callbacks are replaced, but an old one is still running: its user data must stay alive.
pub const RESULT_STILL_RUNNING: u32 = 2;
/// The dump cannot be read, or its mark cannot be written.
pub const RESULT_FAILED: u32 = 3;

/// No dump of this device has been started.
pub const STATUS_NONE: u32 = 0;
pub const STATUS_COLLECTING: u32 = 1;
pub const STATUS_FINISHED: u32 = 2;
pub const STATUS_FAILED: u32 = 3;

pub const TRIGGER_DEVICE_LOST: u32 = 0;
pub const TRIGGER_WATCHDOG: u32 = 1;
pub const TRIGGER_SIGNAL: u32 = 2;
pub const TRIGGER_GUARD: u32 = 3;
pub const TRIGGER_REQUESTED: u32 = 4;
pub const TRIGGER_RESET: u32 = 5;

/// The shader was in flight at a dump (`debug_info=deferred`).
pub const SHADER_IN_FLIGHT: u32 = 0;
/// The shader is being created (`debug_info=immediate`).
pub const SHADER_CREATED: u32 = 1;

/// The application has sent the dump by its own means.
pub const MARK_SENT: u32 = 0;
/// The player does not want the dump sent.
pub const MARK_DECLINED: u32 = 1;

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Api {
    pub size: usize,
    /// Copies `callbacks`; null removes them. Waits, with a time limit, until no old callback is
    /// running. Returns a `RESULT_` value.
    pub set_callbacks: unsafe extern "C" fn(device: vk::Device, callbacks: *const Callbacks) -> u32,
    /// Writes a dump and waits for it. `reason` may be null. Returns a `STATUS_` value:
    /// `STATUS_COLLECTING`, at once, when called from a callback of a dump.
    pub request_dump: unsafe extern "C" fn(device: vk::Device, reason: *const c_char) -> u32,
    /// Returns the `STATUS_` value of the latest dump. Unless `path` is null or `capacity` is 0,
    /// stores its path, or an empty string where there is none or it does not fit.
    pub dump_status:
        unsafe extern "C" fn(device: vk::Device, path: *mut c_char, capacity: usize) -> u32,
    /// Records a checkpoint. The layer never dereferences `marker`.
    pub cmd_checkpoint: unsafe extern "C" fn(command_buffer: vk::CommandBuffer, marker: u64),
    // The table of an older layer ends here.
    /// Calls `each`, unless it is null, for the application's dumps that have no mark, oldest
    /// first. Returns their number.
    pub unsent_dumps: Option<
        unsafe extern "C" fn(
            device: vk::Device,
            each: Option<EachUnsentDump>,
            user_data: *mut c_void,
        ) -> u32,
    >,
    /// `mark` is a `MARK_` value. Returns a `RESULT_` value.
    pub mark_dump: Option<unsafe extern "C" fn(path: *const c_char, mark: u32) -> u32>,
}

pub type EachUnsentDump = unsafe extern "C" fn(user_data: *mut c_void, dump: *const UnsentDump);

#[repr(C)]
pub struct UnsentDump {
    pub size: usize,
    pub path: *const c_char,
    /// When it was made, in seconds since 1970.
    pub unix_time: u64,
    /// A `TRIGGER_` value.
    pub trigger: u32,
}

#[repr(C)]
#[derive(Clone, Copy)]
pub struct Callbacks {
    pub size: usize,
    pub user_data: *mut c_void,
    /// Last of a dump's callbacks: the file is final. `trigger` is a `TRIGGER_` value.
    pub dump_written:
        Option<unsafe extern "C" fn(user_data: *mut c_void, path: *const c_char, trigger: u32)>,
    /// `spirv` is `size` bytes, of any alignment. `reason` is a `SHADER_` value.
    pub shader_debug_info: Option<
        unsafe extern "C" fn(
            user_data: *mut c_void,
            hash: *const c_char,
            spirv: *const c_void,
            size: usize,
            reason: u32,
        ),
    >,
    pub describe:
        Option<unsafe extern "C" fn(user_data: *mut c_void, description: *const Description)>,
    /// May give `sink` the debug build of the shader in flight that has this hash.
    pub lookup_shader: Option<
        unsafe extern "C" fn(user_data: *mut c_void, hash: *const c_char, sink: *const Sink),
    >,
    /// May give `sink` the text of a checkpoint, as UTF-8 without a NUL.
    pub resolve_marker:
        Option<unsafe extern "C" fn(user_data: *mut c_void, marker: u64, sink: *const Sink)>,
}

/// Takes a description. Both functions copy what they are given.
#[repr(C)]
pub struct Description {
    pub size: usize,
    pub context: *mut c_void,
    pub add_value:
        unsafe extern "C" fn(context: *mut c_void, key: *const c_char, value: *const c_char),
    pub add_attachment: unsafe extern "C" fn(
        context: *mut c_void,
        name: *const c_char,
        data: *const c_void,
        size: usize,
    ),
}

/// Takes one answer, and copies it. A second call replaces the first.
#[repr(C)]
pub struct Sink {
    pub size: usize,
    pub context: *mut c_void,
    pub provide: unsafe extern "C" fn(context: *mut c_void, data: *const c_void, size: usize),
}

impl Api {
    /// Copies the table of a layer of any release: members that it does not have are `None`.
    ///
    /// # Safety
    /// `api` is null, or points to a layer's table, which is as long as its first member says.
    pub unsafe fn read(api: *const Self) -> Option<Self> {
        // SAFETY: the caller vouches for the first member.
        let size = unsafe { api.cast::<usize>().as_ref() }?;
        let size = size_of::<Self>().min(size - size % size_of::<usize>());
        let mut copy = MaybeUninit::<Self>::zeroed();
        // SAFETY: the caller vouches for `size` bytes. They hold every member that cannot be null,
        // and zeros are `None` in the others.
        (size >= offset_of!(Self, unsent_dumps)).then(|| unsafe {
            std::ptr::copy_nonoverlapping(api.cast::<u8>(), copy.as_mut_ptr().cast(), size);
            copy.assume_init()
        })
    }
}

impl Callbacks {
    /// No callbacks.
    pub const NONE: Self = Self {
        size: size_of::<Self>(),
        user_data: std::ptr::null_mut(),
        dump_written: None,
        shader_debug_info: None,
        describe: None,
        lookup_shader: None,
        resolve_marker: None,
    };

    /// Copies the callbacks of an application built against any release: members that it does not
    /// have are `None`, and so are all for a null pointer.
    ///
    /// # Safety
    /// `callbacks` is null, or points to as many readable bytes as its first member says.
    pub unsafe fn read(callbacks: *const Self) -> Self {
        let mut copy = Self::NONE;
        if !callbacks.is_null() {
            // SAFETY: the caller vouches for `size` bytes. Only whole members are copied, and any
            // bits are a valid integer, raw pointer or optional function pointer.
            unsafe {
                let size = callbacks.cast::<usize>().read().min(size_of::<Self>());
                let whole = size - size % size_of::<usize>();
                std::ptr::copy_nonoverlapping(
                    callbacks.cast::<u8>(),
                    (&raw mut copy).cast(),
                    whole,
                );
            }
        }
        copy
    }
}

/// Between the layer and `crashtrace doctor` of one build; no part of the interface.
#[doc(hidden)]
pub const DESCRIBE_DEVICE_NAME: &CStr = c"vkDescribeDeviceToCrashtraceDoctor";

/// Copies as much of a JSON text as fits, and returns its whole length.
#[doc(hidden)]
pub type DescribeDevice = unsafe extern "system" fn(vk::Device, *mut u8, usize) -> usize;

/// A path as this interface passes it: its own bytes on Unix, and UTF-8 elsewhere.
pub fn path_from(text: &CStr) -> PathBuf {
    #[cfg(unix)]
    return <std::ffi::OsStr as std::os::unix::ffi::OsStrExt>::from_bytes(text.to_bytes()).into();
    #[cfg(not(unix))]
    return text.to_string_lossy().into_owned().into();
}
