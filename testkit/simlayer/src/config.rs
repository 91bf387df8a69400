//! The `CRASHTRACE_SIM_*` variables.

use std::ffi::CStr;

use crate::driver::Driver;
use crate::miscompile::Miscompile;

pub const AMD_MARKER: &CStr = ash::amd::buffer_marker::NAME;
pub const NV_CHECKPOINTS: &CStr = ash::nv::device_diagnostic_checkpoints::NAME;
pub const EXT_FAULT: &CStr = ash::ext::device_fault::NAME;
pub const KHR_FAULT: &CStr = c"VK_KHR_device_fault";
pub const SHADER_ABORT: &CStr = c"VK_KHR_shader_abort";
pub const CONSTANT_DATA: &CStr = c"VK_KHR_shader_constant_data";
pub const BINDING_REPORT: &CStr = ash::ext::device_address_binding_report::NAME;
pub const EXECUTABLES: &CStr = ash::khr::pipeline_executable_properties::NAME;

#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub enum FaultQuery {
    #[default]
    Works,
    Fails,
    Blocks,
}

#[derive(Clone, Default)]
pub struct Config {
    pub extensions: Vec<&'static CStr>,
    pub second_queue: bool,
    /// The first queue family claims to have no timestamps.
    pub no_timestamps: bool,
    pub driver: Option<Driver>,
    /// The budget of each heap. An allocation of more than twice that fails.
    pub budget: Option<u64>,
    pub fault_query: FaultQuery,
    /// `vkCreateDevice` fails if any offered extension is asked for.
    pub refuse_extensions: bool,
    /// The draw or dispatch that stalls, counted from 1.
    pub stall_at: Option<u64>,
    /// The stall loses the device at once.
    pub stall_is_fatal: bool,
    /// The call that loses the device, and which of its invocations, counted from 1.
    pub lose_in: Option<(String, u64)>,
    pub miscompile: Option<Miscompile>,
}

impl Config {
    pub fn from_environment() -> Result<Self, String> {
        let mut config = Self::default();
        for (name, value) in std::env::vars_os() {
            let (name, value) = (name.to_string_lossy(), value.to_string_lossy());
            if let Some(key) = name.strip_prefix("CRASHTRACE_SIM_") {
                (config.set(key, &value)).ok_or_else(|| format!("bad setting {name}={value}"))?;
            }
        }
        Ok(config)
    }

    fn set(&mut self, key: &str, value: &str) -> Option<()> {
        match (key, value) {
            ("OFFER", list) => (list.split_terminator(',')).try_for_each(|o| self.offer(o))?,
            ("VENDOR", id) => {
                self.driver = Some(Driver::of_vendor(
                    u32::from_str_radix(id.strip_prefix("0x")?, 16).ok()?,
                ))
            }
            ("DRIVER", name) => self.driver = Some(Driver::named(name)?),
            ("FAULT_QUERY", "fails") => self.fault_query = FaultQuery::Fails,
            ("FAULT_QUERY", "blocks") => self.fault_query = FaultQuery::Blocks,
            ("REFUSE_EXTENSIONS", "1") => self.refuse_extensions = true,
            ("NO_TIMESTAMPS", "1") => self.no_timestamps = true,
            ("BUDGET_MIB", number) => {
                self.budget = Some(number.parse::<u64>().ok()? << 20);
                self.extensions.push(ash::ext::memory_budget::NAME);
            }
            ("MISCOMPILE", value) => self.miscompile = Some(Miscompile::parse(value)?),
            ("STALL_AT", number) => self.stall_at = Some(number.parse().ok()?),
            ("LOSE_AT", number) => {
                self.stall_at = Some(number.parse().ok()?);
                self.stall_is_fatal = true;
            }
            ("LOSE_IN", place) => {
                let (call, number) = place.split_once(':').unwrap_or((place, "1"));
                self.lose_in = Some((call.to_owned(), number.parse().ok()?));
            }
            _ => return None,
        }
        Some(())
    }

    fn offer(&mut self, name: &str) -> Option<()> {
        match name {
            "amd_marker" => self.extensions.push(AMD_MARKER),
            "nv_checkpoints" => self.extensions.push(NV_CHECKPOINTS),
            "ext_fault" => self.extensions.push(EXT_FAULT),
            "khr_fault" => self.extensions.push(KHR_FAULT),
            "shader_abort" => self.extensions.extend([SHADER_ABORT, CONSTANT_DATA]),
            "binding_report" => self.extensions.push(BINDING_REPORT),
            "executables" => self.extensions.push(EXECUTABLES),
            "second_queue" => self.second_queue = true,
            _ => return None,
        }
        Some(())
    }

    pub fn behaviour(&self) -> Driver {
        self.driver.unwrap_or_default()
    }

    pub fn offers(&self, extension: &CStr) -> bool {
        self.extensions.contains(&extension)
    }
}
