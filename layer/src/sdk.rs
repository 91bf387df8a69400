//! The layer's side of the SDK: the table that applications call, and their callbacks.

use std::cell::Cell;
use std::ffi::{CString, c_char};
use std::sync::Arc;
use std::time::Duration;

use ash::vk;
use crashtrace_manifest::DebugInfo;
use crashtrace_sdk::abi;
use crashtrace_shaderdb::ShaderHash;
use parking_lot::Mutex;

use crate::device::{self, Device};
use crate::hooks::Hook;
use crate::record::{self, buffer::CommandBuffer};
use crate::{crash, ffi, health, threads};

/// How long replacing the callbacks waits for an old one to return.
const REPLACE_LIMIT: Duration = Duration::from_secs(2);

pub static HOOKS: [Hook; 1] = [Hook::new(abi::GET_API_NAME, get_api as _)];

static API: abi::Api = abi::Api {
    size: size_of::<abi::Api>(),
    set_callbacks,
    request_dump,
    dump_status,
    cmd_checkpoint,
};

thread_local!(static IN_CALLBACK: Cell<bool> = const { Cell::new(false) });

struct Registration(abi::Callbacks);

// SAFETY: the SDK documents that callbacks run on any thread.
unsafe impl Send for Registration {}
// SAFETY: as above.
unsafe impl Sync for Registration {}

/// A running callback holds a share of its registration, which is how a replacement knows to wait.
#[derive(Default)]
pub struct Callbacks(Mutex<Option<Arc<Registration>>>);

impl Callbacks {
    /// Runs one call of the application's code, with the callbacks that are registered now.
    pub fn call<T>(&self, call: impl FnOnce(&abi::Callbacks) -> Option<T>) -> Option<T> {
        let registration = self.0.lock().clone()?;
        let was_in_callback = IN_CALLBACK.replace(true);
        let result = call(&registration.0);
        IN_CALLBACK.set(was_in_callback);
        result
    }

    pub fn current(&self) -> abi::Callbacks {
        self.0
            .lock()
            .as_ref()
            .map_or(abi::Callbacks::NONE, |registration| registration.0)
    }

    pub fn clear(&self) {
        self.0.lock().take();
    }

    pub fn on_shader_created(&self, device: &Device, hash: ShaderHash, code: &[u8]) {
        if device.instance.settings.debug_info == DebugInfo::Immediate {
            self.give_shader(&hash.to_string(), code, abi::SHADER_CREATED);
        }
    }

    pub fn give_shader(&self, hash: &str, code: &[u8], reason: u32) {
        self.call(|callbacks| {
            let (callback, hash) = (callbacks.shader_debug_info?, CString::new(hash).ok()?);
            // SAFETY: the application registered this function, and the arguments outlive the call.
            unsafe {
                callback(
                    callbacks.user_data,
                    hash.as_ptr(),
                    code.as_ptr().cast(),
                    code.len(),
                    reason,
                )
            };
            Some(())
        });
    }
}

/// By the handle's value alone, so that a destroyed device is harmless. A layer above that wraps
/// devices hides them from this.
fn with_device<T>(handle: vk::Device, work: impl FnOnce(&Arc<Device>) -> T) -> Option<T> {
    health::contain(|| {
        device::all()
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
    // SAFETY: the SDK's contract for this argument.
    let new = (!callbacks.is_null())
        .then(|| Arc::new(Registration(unsafe { abi::Callbacks::read(callbacks) })));
    let replace = |device: &Arc<Device>| {
        let old = std::mem::replace(&mut *device.callbacks.0.lock(), new);
        let limit = if IN_CALLBACK.get() {
            Duration::ZERO
        } else {
            REPLACE_LIMIT
        };
        let is_idle =
            old.is_none_or(|old| threads::wait_until(limit, || Arc::strong_count(&old) == 1));
        if is_idle {
            abi::RESULT_OK
        } else {
            abi::RESULT_STILL_RUNNING
        }
    };
    with_device(handle, replace).unwrap_or(abi::RESULT_UNAVAILABLE)
}

unsafe extern "C" fn request_dump(handle: vk::Device, reason: *const c_char) -> u32 {
    // SAFETY: the SDK's contract for this argument.
    let reason = unsafe { ffi::text(reason) };
    with_device(handle, |device| crash::on_request(device, reason)).unwrap_or(abi::STATUS_NONE)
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
        // SAFETY: the SDK's contract: `out` has room for `capacity` bytes.
        unsafe {
            std::ptr::copy_nonoverlapping(path.as_ptr().cast(), out, path.len());
            *out.add(path.len()) = 0;
        }
    }
    status
}

unsafe extern "C" fn cmd_checkpoint(handle: vk::CommandBuffer, marker: u64) {
    // SAFETY: the SDK's contract: this thread is recording the command buffer.
    if let Some(writer) = unsafe { CommandBuffer::of(handle).map(|buffer| buffer.writer()) } {
        record::checkpoint(writer, marker);
    }
}
