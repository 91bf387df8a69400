//! The layer's side of the SDK: the table that applications call.

use std::ffi::{CStr, CString, c_char, c_void};
use std::sync::Arc;

use ash::vk;
use crashtrace_dump::{DumpId, Mark, Marks, unsent_in};
use crashtrace_manifest::folders;
use crashtrace_sdk::abi;

use super::command_buffers::CommandBuffer;
use super::hook::Hook;
use crate::crash::callbacks::trigger_number;
use crate::crash::device::WatchedDevice;
use crate::crash::triggers;
use crate::vk::{ffi, health, log};

pub static HOOKS: [Hook; 1] = [Hook::new(abi::GET_API_NAME, get_api as _)];

static API: abi::Api = abi::Api {
    size: size_of::<abi::Api>(),
    set_callbacks,
    request_dump,
    dump_status,
    cmd_checkpoint,
    unsent_dumps: Some(unsent_dumps),
    mark_dump: Some(mark_dump),
};

/// By the handle's value alone, so that a destroyed device is harmless. A layer above that wraps
/// devices hides them from this.
fn with_device<T>(handle: vk::Device, work: impl FnOnce(&Arc<WatchedDevice>) -> T) -> Option<T> {
    health::contain(|| {
        WatchedDevice::all()
            .iter()
            .find(|device| device.handle == handle)
            .map(work)
    })
    .flatten()
}

unsafe extern "system" fn get_api() -> *const abi::Api {
    &API
}

unsafe extern "C" fn set_callbacks(handle: vk::Device, callbacks: *const abi::Callbacks) -> u32 {
    // SAFETY: the SDK asks for null, or a struct that is as long as its size says.
    let new = (!callbacks.is_null()).then(|| unsafe { abi::Callbacks::read(callbacks) });
    match with_device(handle, |device| device.callbacks.replace(new)) {
        Some(true) => abi::RESULT_OK,
        Some(false) => abi::RESULT_STILL_RUNNING,
        None => abi::RESULT_UNAVAILABLE,
    }
}

unsafe extern "C" fn request_dump(handle: vk::Device, reason: *const c_char) -> u32 {
    // SAFETY: the SDK asks for null or a C string.
    let reason = unsafe { ffi::text(reason) };
    with_device(handle, |device| triggers::on_request(device, reason)).unwrap_or(abi::STATUS_NONE)
}

unsafe extern "C" fn dump_status(handle: vk::Device, out: *mut c_char, capacity: usize) -> u32 {
    let (status, path) =
        with_device(handle, |device| device.crashes.status()).unwrap_or((abi::STATUS_NONE, None));
    if !out.is_null() && capacity > 0 {
        let path = path
            .as_ref()
            .map(|path| path.as_os_str().as_encoded_bytes());
        let path = path
            .filter(|path| path.len() < capacity)
            .unwrap_or_default();
        // SAFETY: the SDK asks that `out` has room for `capacity` bytes.
        unsafe {
            std::ptr::copy_nonoverlapping(path.as_ptr().cast(), out, path.len());
            *out.add(path.len()) = 0;
        }
    }
    status
}

unsafe extern "C" fn cmd_checkpoint(handle: vk::CommandBuffer, marker: u64) {
    // SAFETY: the SDK asks for a live command buffer.
    if let Some(buffer) = unsafe { CommandBuffer::of(handle) } {
        // SAFETY: the SDK asks that this thread is recording the command buffer.
        let recorder = &mut unsafe { buffer.state() }.recorder;
        (buffer.device.health.recording).run(|| recorder.checkpoint(marker));
    }
}

unsafe extern "C" fn unsent_dumps(
    handle: vk::Device,
    each: Option<abi::EachUnsentDump>,
    user_data: *mut c_void,
) -> u32 {
    let listed = with_device(handle, |device| {
        let (instance, state) = (&device.instance, folders::state());
        let folder = &instance.settings.output_dir;
        unsent_in(folder, &instance.application, state.as_deref())
            .map_err(|error| log::warn(format_args!("cannot list {folder:?}: {error}")))
    });
    let mut count = 0;
    for dump in listed.into_iter().flatten().flatten() {
        let Ok(path) = CString::new(dump.path.as_os_str().as_encoded_bytes()) else {
            continue;
        };
        let dump = abi::UnsentDump {
            size: size_of::<abi::UnsentDump>(),
            path: path.as_ptr(),
            unix_time: dump.unix_time,
            trigger: trigger_number(dump.trigger),
        };
        if let Some(each) = each {
            // SAFETY: the application gave this function, and the struct and its path outlive the call.
            unsafe { each(user_data, &dump) };
        }
        count += 1;
    }
    count
}

unsafe extern "C" fn mark_dump(path: *const c_char, mark: u32) -> u32 {
    let mark = match mark {
        _ if path.is_null() => return abi::RESULT_FAILED,
        abi::MARK_SENT => Mark::Sent,
        abi::MARK_DECLINED => Mark::Declined,
        _ => return abi::RESULT_FAILED,
    };
    // SAFETY: the SDK asks for a C string, and it is not null.
    let path = abi::path_from(unsafe { CStr::from_ptr(path) });
    let marked = health::contain(|| {
        let marks = Marks::beside(&path, folders::state().as_deref());
        marks.tidy(&Default::default());
        DumpId::of_file(&path)
            .and_then(|id| marks.set(id, mark))
            .map_err(|error| log::warn(format_args!("cannot mark {path:?}: {error}")))
    });
    match marked {
        Some(Ok(())) => abi::RESULT_OK,
        _ => abi::RESULT_FAILED,
    }
}
