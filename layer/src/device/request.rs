//! What the layer adds to a `VkDeviceCreateInfo`, and what the device can then do for it.

mod guard;

use std::ffi::{CStr, c_char};

use ash::vk::{self, StructureType};
use ash::{amd, ext, khr, nv};
use crashtrace_dump::MarkerBackend;
use crashtrace_manifest::{BindingReports, MarkerBackend as Choice, Markers, Profile};

use super::Hardware;
use crate::chain::Chain;
use crate::crash::khr_fault;
use crate::guard::Plan;
use crate::instance::Instance;
use crate::{ffi, log};

#[derive(Clone, Copy, PartialEq)]
pub enum FaultExtension {
    Ext,
    Khr,
}

#[derive(Default)]
pub struct Capabilities {
    /// The application's extensions.
    pub requested: Vec<String>,
    /// The layer's.
    pub added: Vec<String>,
    pub backend: MarkerBackend,
    pub fault: Option<FaultExtension>,
    pub vendor_binary: bool,
    pub reports_bindings: bool,
    pub coherent_memory: bool,
    pub describes_executables: bool,
    pub queue_families: Vec<u32>,
    pub gaps: Vec<String>,
    /// The shaders to guard, if the device has been given what that needs.
    pub guard: Option<Plan>,
    pub guard_features: crate::guard::Features,
    /// Why no run can guard a shader on this device, and why this run does not.
    pub guard_gap: Option<String>,
    pub guard_skipped: Option<String>,
}

impl Capabilities {
    /// Whether the application or the layer enabled it.
    pub fn has(&self, extension: &CStr) -> bool {
        let mut all = self.requested.iter().chain(&self.added);
        all.any(|name| name.as_bytes() == extension.to_bytes())
    }

    pub fn application_enabled(&self, extension: &CStr) -> bool {
        self.requested
            .iter()
            .any(|name| name.as_bytes() == extension.to_bytes())
    }
}

pub struct Request<'a> {
    instance: &'a Instance,
    hardware: &'a Hardware,
    original: &'a vk::DeviceCreateInfo<'a>,
    may_add: bool,
    extensions: Vec<*const c_char>,
    chain: Chain,
    /// Replaces the application's `pEnabledFeatures`.
    features: Option<vk::PhysicalDeviceFeatures>,
    pub capabilities: Capabilities,
}

impl<'a> Request<'a> {
    /// With `may_add` off, this is the application's own request, and the layer makes do with it.
    ///
    /// # Safety
    /// `original` is valid.
    pub unsafe fn new(
        instance: &'a Instance,
        hardware: &'a Hardware,
        original: &'a vk::DeviceCreateInfo<'a>,
        may_add: bool,
        plan: &Result<Option<Plan>, String>,
    ) -> Self {
        let (names, count) = (
            original.pp_enabled_extension_names,
            original.enabled_extension_count,
        );
        // SAFETY: the caller's promise.
        let (extensions, requested, chain, queues) = unsafe {
            (
                ffi::slice(names, count).to_vec(),
                ffi::texts(names, count),
                Chain::new(original.p_next),
                ffi::slice(
                    original.p_queue_create_infos,
                    original.queue_create_info_count,
                ),
            )
        };
        let mut queue_families: Vec<u32> = queues
            .iter()
            .map(|queue| queue.queue_family_index)
            .collect();
        queue_families.sort_unstable();
        queue_families.dedup();
        let capabilities = Capabilities {
            requested,
            queue_families,
            ..Capabilities::default()
        };
        let mut request = Self {
            instance,
            hardware,
            original,
            may_add,
            extensions,
            chain,
            features: None,
            capabilities,
        };
        if instance.enabled {
            request.choose_markers();
            request.choose_fault_extension();
            request.choose_binding_reports();
            request.choose_guard(plan);
            request.choose_profiling();
        }
        request
    }

    pub fn is_the_original(&mut self) -> bool {
        self.capabilities.added.is_empty()
            && self.features.is_none()
            && self.chain.head() == self.original.p_next
    }

    pub fn info(&mut self) -> vk::DeviceCreateInfo<'_> {
        vk::DeviceCreateInfo {
            p_next: self.chain.head(),
            p_enabled_features: (self.features.as_ref())
                .map_or(self.original.p_enabled_features, std::ptr::from_ref),
            ..*self.original
        }
        .enabled_extension_names(&self.extensions)
    }

    fn choose_markers(&mut self) {
        if self.instance.settings.markers == Markers::Off {
            return;
        }
        let choice = self.instance.settings.marker_backend;
        let checkpoints = nv::device_diagnostic_checkpoints::NAME;
        // An application that reads checkpoints would take the layer's for pointers of its own.
        let checkpoints_are_free =
            !self.capabilities.application_enabled(checkpoints) && self.instance.has_properties2;
        let (backend, name) = if matches!(choice, Choice::Auto | Choice::Amd)
            && self.extension(amd::buffer_marker::NAME)
        {
            (MarkerBackend::AmdBufferMarker, Choice::Amd)
        } else if matches!(choice, Choice::Auto | Choice::Nv)
            && checkpoints_are_free
            // A checkpoint is a pointer, and the layer's need 64 bits.
            && usize::BITS == 64
            && self.extension(checkpoints)
        {
            (MarkerBackend::NvCheckpoints, Choice::Nv)
        } else {
            (MarkerBackend::Portable, Choice::Portable)
        };
        if choice != Choice::Auto && choice != name {
            log::warn(format_args!(
                "marker_backend={choice} cannot be used on this device; using {name}"
            ));
        }
        self.capabilities.backend = backend;
        let coherent = StructureType::PHYSICAL_DEVICE_COHERENT_MEMORY_FEATURES_AMD;
        self.capabilities.coherent_memory =
            self.feature(amd::device_coherent_memory::NAME, coherent, 0);
    }

    fn choose_fault_extension(&mut self) {
        let mut choices = [
            (
                FaultExtension::Ext,
                ext::device_fault::NAME,
                StructureType::PHYSICAL_DEVICE_FAULT_FEATURES_EXT,
            ),
            (FaultExtension::Khr, khr_fault::NAME, khr_fault::FEATURES),
        ];
        // The EXT query can be repeated, so it is the better one unless the application has chosen.
        if self.capabilities.application_enabled(khr_fault::NAME) {
            choices.reverse();
        }
        if let Some((fault, name, features)) = choices
            .into_iter()
            .find(|(_, name, features)| self.feature(name, *features, 0))
        {
            self.capabilities.fault = Some(fault);
            self.capabilities.vendor_binary = self.feature(name, features, 1);
        }
    }

    fn choose_binding_reports(&mut self) {
        if self.instance.settings.binding_reports == BindingReports::Off {
            return;
        }
        let Some(listener) = &self.instance.bindings else {
            if self
                .hardware
                .offers(ext::device_address_binding_report::NAME)
            {
                let gap = "the driver's binding reports need VK_EXT_debug_utils: enable it, or set binding_reports=on";
                self.capabilities.gaps.push(gap.into());
            }
            return;
        };
        let features = StructureType::PHYSICAL_DEVICE_ADDRESS_BINDING_REPORT_FEATURES_EXT;
        self.capabilities.reports_bindings =
            self.feature(ext::device_address_binding_report::NAME, features, 0) && listener.start();
    }

    fn choose_profiling(&mut self) {
        let settings = &self.instance.settings;
        if settings.profile != Profile::Off && self.instance.has_properties2 {
            _ = self.extension(khr::calibrated_timestamps::NAME)
                || self.extension(ext::calibrated_timestamps::NAME);
        }
        let features = StructureType::PHYSICAL_DEVICE_PIPELINE_EXECUTABLE_PROPERTIES_FEATURES_KHR;
        self.capabilities.describes_executables =
            crate::profile::compiled::is_wanted(settings, &self.capabilities)
                && self.feature(khr::pipeline_executable_properties::NAME, features, 0);
    }

    /// Says whether the device will have this extension.
    fn extension(&mut self, name: &'static CStr) -> bool {
        if self.capabilities.has(name) {
            return true;
        }
        let can_add = self.may_add && self.hardware.offers(name);
        if can_add {
            self.extensions.push(name.as_ptr());
            self.capabilities
                .added
                .push(name.to_string_lossy().into_owned());
        }
        can_add
    }

    /// Says whether the device will have this member of an extension's feature struct turned on.
    fn feature(
        &mut self,
        extension: &'static CStr,
        features: StructureType,
        member: usize,
    ) -> bool {
        if !self.hardware.offers(extension) {
            return false;
        }
        if !self.chain.is_enabled(features, member) {
            if !self.may_add || !self.hardware.features(self.instance, features)[member] {
                return false;
            }
            if !self.chain.enable(features, &[member]) {
                self.capabilities.gaps.push(format!(
                    "a feature of {} is off: the application's chain has it off behind a struct newer than the layer",
                    extension.to_string_lossy()
                ));
                return false;
            }
        }
        self.extension(extension)
    }
}
