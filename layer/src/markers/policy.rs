//! Which markers the command buffers of a pool get.

use ash::vk::{self, QueueFlags};
use crashtrace_dump::{BarrierBehaviour, MarkerBackend};
use crashtrace_manifest::Markers;

use crate::device::Device;

#[derive(Clone, Copy, PartialEq)]
pub enum Placement {
    Nowhere,
    /// Completion markers at the application's own barriers.
    AtBarriers,
    /// Top of pipe before dispatches and copies, bottom of pipe before draws.
    FrontEnd,
    EveryAction {
        serialise: bool,
    },
}

#[derive(Clone, Copy)]
pub struct Policy {
    pub backend: MarkerBackend,
    pub(super) placement: Placement,
    /// Whether a marker may be a command buffer's first or last command.
    pub marks_ends: bool,
    pub(super) has_graphics: bool,
    pub family: u32,
    pub is_protected: bool,
    pub gap: Option<&'static str>,
}

impl Placement {
    fn exact(backend: MarkerBackend) -> Self {
        let serialise = backend == MarkerBackend::Portable;
        Self::EveryAction { serialise }
    }
}

impl Policy {
    /// For one action that is to be marked at least as in `exact`.
    pub(super) fn exact(mut self) -> Self {
        if matches!(self.placement, Placement::AtBarriers | Placement::FrontEnd) {
            self.placement = Placement::exact(self.backend);
        }
        self
    }

    pub fn choose(device: &Device, family: u32, is_protected: bool) -> Self {
        let (capabilities, hardware) = (&device.capabilities, &device.hardware);
        let flags = hardware
            .families
            .get(family as usize)
            .copied()
            .unwrap_or_default();
        let runs_shaders = flags.intersects(QueueFlags::GRAPHICS | QueueFlags::COMPUTE);
        let fills_on_transfer_queues = hardware.api_version >= vk::API_VERSION_1_1
            || capabilities.application_enabled(ash::khr::maintenance1::NAME);
        let gap = match capabilities.backend {
            _ if !runs_shaders && !flags.contains(QueueFlags::TRANSFER) => {
                Some("this queue family can write no markers")
            }
            MarkerBackend::NvCheckpoints | MarkerBackend::None => None,
            _ if is_protected => Some("a protected command buffer may not write markers"),
            MarkerBackend::Portable if !runs_shaders && !fills_on_transfer_queues => {
                Some("markers on a transfer queue need Vulkan 1.1 or VK_KHR_maintenance1")
            }
            _ => None,
        };
        let backend = if gap.is_some() {
            MarkerBackend::None
        } else {
            capabilities.backend
        };
        let front_end_stops =
            hardware.description.barrier_behaviour == BarrierBehaviour::StopsFrontEnd;
        let placement = match (backend, device.instance.settings.markers) {
            (MarkerBackend::None, _) => Placement::Nowhere,
            (_, Markers::Exact) => Placement::exact(backend),
            (_, Markers::Sync) => Placement::EveryAction { serialise: true },
            (MarkerBackend::AmdBufferMarker, _) if front_end_stops => Placement::FrontEnd,
            _ => Placement::AtBarriers,
        };
        // A performance query may have to be the first and the last command.
        let marks_ends = !capabilities.application_enabled(ash::khr::performance_query::NAME);
        Self {
            backend,
            placement,
            marks_ends,
            has_graphics: flags.contains(QueueFlags::GRAPHICS),
            family,
            is_protected,
            gap,
        }
    }
}
