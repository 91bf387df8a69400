//! Objects by the hundred thousand. They are never destroyed, so the process must end without teardown.

use anyhow::Result;
use ash::vk;

use super::Gpu;

impl Gpu {
    /// Gives the address of the first. Each has 64 bytes, and is named `mesh` and its number.
    pub fn many_buffers(&self, count: u32) -> Result<u64> {
        let whole = self.buffer("all", u64::from(count) * 64)?;
        let info = vk::BufferCreateInfo::default()
            .size(64)
            .usage(vk::BufferUsageFlags::SHADER_DEVICE_ADDRESS);
        for number in 0..u64::from(count) {
            // SAFETY: the info is complete, and the range lies in the memory.
            unsafe {
                let buffer = self.device.create_buffer(&info, None)?;
                self.device
                    .bind_buffer_memory(buffer, whole.memory, number * 64)?;
                self.name(buffer, &format!("mesh {number}"));
            }
        }
        Ok(whole.address)
    }

    /// They have no bindings, which keeps the driver's own memory small.
    pub fn many_sets(&self, count: u32) -> Result<()> {
        self.many_sets_of(&[], count).map(drop)
    }

    /// Binding `n` of each holds one descriptor of `types[n]`.
    pub fn many_sets_of(
        &self,
        types: &[vk::DescriptorType],
        count: u32,
    ) -> Result<Vec<vk::DescriptorSet>> {
        let layouts = vec![self.set_layout(types, Default::default())?; count as usize];
        let sizes = Vec::from_iter(types.iter().map(|ty| vk::DescriptorPoolSize {
            ty: *ty,
            descriptor_count: count,
        }));
        let pool = vk::DescriptorPoolCreateInfo::default()
            .max_sets(count)
            .pool_sizes(&sizes);
        // SAFETY: the infos are complete.
        unsafe {
            let pool = self.device.create_descriptor_pool(&pool, None)?;
            let info = vk::DescriptorSetAllocateInfo::default().descriptor_pool(pool);
            Ok(self
                .device
                .allocate_descriptor_sets(&info.set_layouts(&layouts))?)
        }
    }
}
