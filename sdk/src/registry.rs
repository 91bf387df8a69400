//! Leads the layer's calls to Rust callbacks.
//!
//! The layer holds a number, not a pointer, and each call holds a reference of its own. So
//! callbacks are never freed while they run, and a late call finds nothing rather than garbage.

use std::collections::BTreeMap;
use std::ffi::{CStr, c_char, c_void};
use std::panic::{AssertUnwindSafe, catch_unwind};
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use crate::{Callbacks, Description, ShaderReason, Trigger, abi};

type Registry = BTreeMap<usize, Arc<dyn Callbacks>>;

fn registry() -> MutexGuard<'static, Registry> {
    static REGISTRY: Mutex<Registry> = Mutex::new(BTreeMap::new());
    REGISTRY.lock().unwrap_or_else(PoisonError::into_inner)
}

/// Keeps callbacks reachable until it is dropped.
#[derive(Debug)]
pub struct Registration(usize);

impl Registration {
    pub fn new(callbacks: impl Callbacks) -> Self {
        static NEXT: AtomicUsize = AtomicUsize::new(1);
        let number = NEXT.fetch_add(1, Ordering::Relaxed);
        registry().insert(number, Arc::new(callbacks));
        Self(number)
    }

    pub fn table(&self) -> abi::Callbacks {
        abi::Callbacks {
            user_data: std::ptr::without_provenance_mut(self.0),
            dump_written: Some(dump_written),
            shader_debug_info: Some(shader_debug_info),
            describe: Some(describe),
            lookup_shader: Some(lookup_shader),
            resolve_marker: Some(resolve_marker),
            ..abi::Callbacks::NONE
        }
    }
}

impl Drop for Registration {
    fn drop(&mut self) {
        let removed = registry().remove(&self.0);
        // The application's destructor runs only now, with the lock released.
        drop(removed);
    }
}

fn call<T>(user_data: *mut c_void, body: impl FnOnce(&dyn Callbacks) -> T) -> Option<T> {
    let callbacks = registry().get(&user_data.addr())?.clone();
    // The closure owns the reference, so a panicking destructor is caught too.
    catch_unwind(AssertUnwindSafe(move || body(&*callbacks))).ok()
}

unsafe extern "C" fn dump_written(user_data: *mut c_void, path: *const c_char, trigger: u32) {
    // SAFETY: the layer passes a terminated string.
    let path = abi::path_from(unsafe { CStr::from_ptr(path) });
    call(user_data, |it| {
        it.dump_written(&path, Trigger::from_raw(trigger))
    });
}

unsafe extern "C" fn shader_debug_info(
    user_data: *mut c_void,
    hash: *const c_char,
    spirv: *const c_void,
    size: usize,
    reason: u32,
) {
    // SAFETY: the layer passes a terminated string.
    let hash = unsafe { CStr::from_ptr(hash) }.to_string_lossy();
    let spirv = match size {
        0 => &[],
        // SAFETY: the layer passes `size` bytes that stay unchanged during the call.
        _ => unsafe { std::slice::from_raw_parts(spirv.cast::<u8>(), size) },
    };
    call(user_data, |it| {
        it.shader_debug_info(&hash, spirv, ShaderReason::from_raw(reason))
    });
}

unsafe extern "C" fn describe(user_data: *mut c_void, description: *const abi::Description) {
    // SAFETY: the layer passes a sink that is valid during the call.
    let mut description = Description(unsafe { &*description });
    call(user_data, |it| it.describe(&mut description));
}

unsafe extern "C" fn lookup_shader(
    user_data: *mut c_void,
    hash: *const c_char,
    sink: *const abi::Sink,
) {
    // SAFETY: the layer passes a terminated string.
    let hash = unsafe { CStr::from_ptr(hash) }.to_string_lossy();
    if let Some(Some(spirv)) = call(user_data, |it| it.lookup_shader(&hash)) {
        // SAFETY: the sink is valid during the call, and copies the bytes.
        unsafe { ((*sink).provide)((*sink).context, spirv.as_ptr().cast(), spirv.len()) }
    }
}

unsafe extern "C" fn resolve_marker(user_data: *mut c_void, marker: u64, sink: *const abi::Sink) {
    if let Some(Some(text)) = call(user_data, |it| it.resolve_marker(marker)) {
        // SAFETY: the sink is valid during the call, and copies the bytes.
        unsafe { ((*sink).provide)((*sink).context, text.as_ptr().cast(), text.len()) }
    }
}

#[cfg(test)]
mod tests {
    use std::path::Path;
    use std::sync::Barrier;

    use super::*;

    struct Blocks(Arc<Barrier>);

    impl Callbacks for Blocks {
        fn dump_written(&self, _: &Path, _: Trigger) {
            self.0.wait();
            self.0.wait();
            panic!("on purpose");
        }
    }

    #[test]
    fn a_running_callback_outlives_its_registration_and_may_panic() {
        let barrier = Arc::new(Barrier::new(2));
        let registration = Registration::new(Blocks(barrier.clone()));
        let number = registration.0;
        // SAFETY: the path is terminated.
        let fire = move || unsafe {
            dump_written(std::ptr::without_provenance_mut(number), c"a".as_ptr(), 0)
        };
        let thread = std::thread::spawn(fire);
        barrier.wait();
        drop(registration);
        assert_eq!(Arc::strong_count(&barrier), 2, "freed while running");
        barrier.wait();
        thread.join().unwrap();
        assert_eq!(Arc::strong_count(&barrier), 1, "leaked");
        // Would block if it still reached the callback.
        fire();
    }
}
