//! The program, the device and the settings.

use serde::{Deserialize, Serialize};

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Application {
    /// From `VkApplicationInfo`, else the executable's name.
    pub name: String,
    pub version: u32,
    pub engine: Option<String>,
    pub engine_version: u32,
    /// Such as `1.3.0`.
    pub api_version: String,
    /// The file name alone: a path may hold a person's name.
    pub executable: String,
    pub pid: u32,
    pub os: String,
    pub architecture: String,
    /// Since the device was created.
    pub uptime_ms: u64,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Device {
    pub name: String,
    pub vendor_id: u32,
    pub device_id: u32,
    pub is_cpu: bool,
    pub api_version: String,
    pub driver_name: String,
    pub driver_info: String,
    /// In the vendor's own encoding.
    pub driver_version: u32,
    /// Those that the application enabled.
    pub extensions: Vec<String>,
    /// Those that the layer enabled for itself.
    pub layer_extensions: Vec<String>,
    pub limits: Limits,
    /// Whether a fault extension was enabled, so that no finding means something.
    pub reports_faults: bool,
    /// Whether the driver reported its address bindings.
    pub reports_bindings: bool,
    pub barrier_behaviour: BarrierBehaviour,
}

/// What a driver was measured to do at a pipeline barrier, beyond what the specification promises.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum BarrierBehaviour {
    #[default]
    AsSpecified,
    /// NVIDIA: a command that a barrier holds back does not reach the top of the pipe until the
    /// barrier's source work is over.
    StopsFrontEnd,
    /// lavapipe: commands start in order, and a barrier outside a pass finishes all earlier work
    /// whatever its stages.
    DrainsEverything,
}

/// Zero stands for a limit that the device does not have.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct Limits {
    pub max_compute_work_group_count: [u32; 3],
    pub max_draw_indirect_count: u32,
    pub max_draw_indexed_index_value: u32,
    pub max_task_work_group_count: [u32; 3],
    pub max_task_work_group_total_count: u32,
    pub max_mesh_work_group_count: [u32; 3],
    pub max_mesh_work_group_total_count: u32,
    pub max_ray_dispatch_invocation_count: u32,
}

/// The settings that decide what a snapshot can show, spelled as the user sets them.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub struct RecordedSettings {
    pub markers: String,
    pub watchdog_ms: u64,
    pub embed: String,
}
