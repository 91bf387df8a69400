//! A compiler that gets one instruction wrong.

use ash::vk;

use crate::device::Device;

const HEADER_WORDS: usize = 5;

#[derive(Clone)]
pub struct Miscompile {
    /// Only modules that hold this text, such as the name of their file.
    text: String,
    /// Two opcodes with the same operands and a result.
    from: u16,
    to: u16,
}

impl Miscompile {
    /// From `TEXT:FROM:TO`.
    pub fn parse(value: &str) -> Option<Self> {
        let [text, from, to] = Vec::from_iter(value.split(':')).try_into().ok()?;
        Some(Self {
            text: Some(text).filter(|it| !it.is_empty())?.into(),
            from: from.parse().ok()?,
            to: to.parse().ok()?,
        })
    }

    /// The instruction with the lowest id is changed, as those that a layer above adds have the highest.
    fn apply(&self, code: &mut [u32]) -> Option<()> {
        let bytes = Vec::from_iter(code.iter().flat_map(|it| it.to_le_bytes()));
        bytes
            .windows(self.text.len())
            .find(|it| *it == self.text.as_bytes())?;
        let next = |at: &usize| Some(at + (code.get(*at)? >> 16).max(1) as usize);
        let starts =
            std::iter::successors(Some(HEADER_WORDS), next).filter(|at| at + 2 < code.len());
        let at = starts
            .filter(|at| code[*at] as u16 == self.from)
            .min_by_key(|at| code[at + 2])?;
        code[at] = code[at] & !0xffff | u32::from(self.to);
        Some(())
    }
}

pub unsafe extern "system" fn create_module(
    handle: vk::Device,
    info: *const vk::ShaderModuleCreateInfo,
    allocator: *const vk::AllocationCallbacks,
    out: *mut vk::ShaderModule,
) -> vk::Result {
    // SAFETY: the device is alive, the info points to that much code, and the copy outlives the call.
    unsafe {
        let (device, info) = (Device::of(handle), *info);
        let mut code = std::slice::from_raw_parts(info.p_code, info.code_size / 4).to_vec();
        device
            .instance
            .config
            .miscompile
            .as_ref()
            .and_then(|it| it.apply(&mut code));
        (device.next.fp_v1_0().create_shader_module)(handle, &info.code(&code), allocator, out)
    }
}
