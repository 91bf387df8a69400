//! One device's connection to the layer.

use std::ffi::CStr;
use std::path::PathBuf;

use ash::vk;

use crate::registry::Registration;
use crate::{Callbacks, abi, c_string};

/// Enough for the longest path of any system, in UTF-8.
const PATH_CAPACITY: usize = 128 * 1024;

/// Dropping it ends its callbacks. It may be dropped before or after the device is destroyed.
pub struct Crashtrace {
    pub(crate) device: vk::Device,
    pub(crate) api: Option<abi::Api>,
    registration: Option<Registration>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum DumpStatus {
    /// No dump has been started, or the layer is absent.
    None,
    Collecting,
    Finished(PathBuf),
    Failed,
}

impl Crashtrace {
    /// Like `ash`'s own extension loaders, this takes a device that has not been destroyed.
    pub fn new(instance: &ash::Instance, device: &ash::Device) -> Self {
        // SAFETY: `ash` loaded the function for this instance, and the device is alive.
        unsafe { Self::from_raw(instance.fp_v1_0().get_device_proc_addr, device.handle()) }
    }

    /// For applications that use other bindings.
    ///
    /// # Safety
    /// `device` is alive, and `get_device_proc_addr` is the loader's `vkGetDeviceProcAddr`.
    pub unsafe fn from_raw(
        get_device_proc_addr: vk::PFN_vkGetDeviceProcAddr,
        device: vk::Device,
    ) -> Self {
        // SAFETY: the caller vouches for both arguments. Under this name the layer gives a
        // `GetApi`, whose table begins with its size and lives as long as the process.
        let api = unsafe {
            get_device_proc_addr(device, abi::GET_API_NAME.as_ptr())
                .map(|found| {
                    std::mem::transmute::<unsafe extern "system" fn(), abi::GetApi>(found)()
                })
                .and_then(|api| abi::Api::read(api))
        };
        Self {
            device,
            api,
            registration: None,
        }
    }

    /// Whether the layer is there.
    pub fn is_active(&self) -> bool {
        self.api.is_some()
    }

    /// Replaces the device's callbacks. The old ones are dropped once none of them is running.
    pub fn set_callbacks(&mut self, callbacks: impl Callbacks) {
        let Some(api) = self.api else { return };
        let registration = Registration::new(callbacks);
        // SAFETY: the layer copies the table, and only compares the device's handle.
        let result = unsafe { (api.set_callbacks)(self.device, &registration.table()) };
        self.registration = (result != abi::RESULT_UNAVAILABLE).then_some(registration);
    }

    /// Writes a dump and waits for it; the application goes on. Called from a callback of a dump,
    /// it returns [`DumpStatus::Collecting`] at once.
    pub fn request_dump(&self, reason: &str) -> DumpStatus {
        let Some(api) = self.api else {
            return DumpStatus::None;
        };
        // SAFETY: the reason is terminated, and the layer only compares the device's handle.
        let status = unsafe { (api.request_dump)(self.device, c_string(reason).as_ptr()) };
        DumpStatus::from_raw(status, self.latest().1)
    }

    /// The status of the device's latest dump.
    pub fn dump_status(&self) -> DumpStatus {
        let (status, path) = self.latest();
        DumpStatus::from_raw(status, path)
    }

    /// Records a checkpoint, on any vendor's GPU. [`Callbacks::resolve_marker`] gives it its text.
    ///
    /// # Safety
    /// As for any `vkCmd*`: the buffer is being recorded, and no other thread is using its pool.
    pub unsafe fn cmd_checkpoint(&self, command_buffer: vk::CommandBuffer, marker: u64) {
        if let Some(api) = self.api {
            // SAFETY: the caller vouches for the buffer.
            unsafe { (api.cmd_checkpoint)(command_buffer, marker) }
        }
    }

    fn latest(&self) -> (u32, PathBuf) {
        let Some(api) = self.api else {
            return (abi::STATUS_NONE, PathBuf::new());
        };
        let mut path = vec![0u8; PATH_CAPACITY];
        // SAFETY: the buffer has this capacity, and the layer only compares the device's handle.
        let status =
            unsafe { (api.dump_status)(self.device, path.as_mut_ptr().cast(), path.len()) };
        (
            status,
            abi::path_from(CStr::from_bytes_until_nul(&path).unwrap_or_default()),
        )
    }
}

impl DumpStatus {
    fn from_raw(status: u32, path: PathBuf) -> Self {
        match status {
            abi::STATUS_NONE => Self::None,
            abi::STATUS_COLLECTING => Self::Collecting,
            abi::STATUS_FINISHED => Self::Finished(path),
            _ => Self::Failed,
        }
    }
}
