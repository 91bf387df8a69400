//! Descriptor set layouts.

use std::ops::Range;

use ash::vk;
use ash::vk::{DescriptorBindingFlags as Flags, DescriptorType as Type};

use crate::vk::{chain, ffi};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct DescriptorIndex {
    pub binding: u32,
    pub element: u32,
}

pub struct Binding {
    pub number: u32,
    /// The upper bound, if the count is variable; in bytes, for an inline uniform block.
    pub count: u32,
    pub descriptor_type: Type,
    pub flags: Flags,
    /// A binding of the type `SAMPLER` is then complete without any write.
    pub has_immutable_samplers: bool,
    /// For descriptor buffers: from its offset to that of the next binding.
    pub in_memory: Option<Range<u64>>,
    /// Where it starts among a set's slots.
    pub(super) first_slot: usize,
}

#[derive(Default)]
pub struct SetLayout {
    /// Sorted by number. Their slots follow each other, so an update rolls over by itself.
    bindings: Vec<Binding>,
}

impl Binding {
    /// The bytes of an inline uniform block are not kept.
    pub(super) fn slots(&self) -> u32 {
        match self.descriptor_type {
            Type::INLINE_UNIFORM_BLOCK => 0,
            _ => self.count,
        }
    }
}

impl SetLayout {
    /// # Safety
    /// `info` is valid.
    pub unsafe fn new(info: &vk::DescriptorSetLayoutCreateInfo) -> Self {
        // SAFETY: a valid info has a valid chain, and as many bindings and flags as it counts.
        let (given, flags) = unsafe {
            let flags = chain::find::<vk::DescriptorSetLayoutBindingFlagsCreateInfo>(info.p_next);
            (
                ffi::slice(info.p_bindings, info.binding_count),
                flags.map_or(&[][..], |flags| {
                    ffi::slice(flags.p_binding_flags, flags.binding_count)
                }),
            )
        };
        let binding = |(index, given): (usize, &vk::DescriptorSetLayoutBinding)| Binding {
            number: given.binding,
            count: given.descriptor_count,
            descriptor_type: given.descriptor_type,
            flags: flags.get(index).copied().unwrap_or_default(),
            has_immutable_samplers: !given.p_immutable_samplers.is_null()
                && matches!(
                    given.descriptor_type,
                    Type::SAMPLER | Type::COMBINED_IMAGE_SAMPLER
                ),
            in_memory: None,
            first_slot: 0,
        };
        let mut bindings: Vec<_> = given.iter().enumerate().map(binding).collect();
        bindings.sort_unstable_by_key(|binding| binding.number);
        let mut slots = 0;
        for binding in &mut bindings {
            binding.first_slot = slots;
            slots += binding.slots() as usize;
        }
        Self { bindings }
    }

    /// Notes where the driver puts each binding in a descriptor buffer, in a set of `size` bytes.
    pub fn place_in_memory(&mut self, size: u64, offset_of: impl Fn(u32) -> u64) {
        let used = self.bindings.iter_mut().filter(|it| it.count > 0);
        let mut placed: Vec<_> = used.map(|it| (offset_of(it.number), it)).collect();
        placed.sort_by_key(|it| it.0);
        let mut end = size;
        for (start, binding) in placed.into_iter().rev() {
            binding.in_memory = Some(start..end.max(start));
            end = start;
        }
    }

    /// Sorted by number.
    pub fn bindings(&self) -> &[Binding] {
        &self.bindings
    }

    #[inline]
    pub fn binding(&self, number: u32) -> Option<&Binding> {
        (self.at_own_number(number))
            .or_else(|| self.from(number).first().filter(|it| it.number == number))
    }

    /// Most layouts number their bindings from 0 with no gap, and then there is no need to search.
    #[inline]
    pub(super) fn at_own_number(&self, number: u32) -> Option<&Binding> {
        self.bindings
            .get(number as usize)
            .filter(|it| it.number == number)
    }

    /// An update that runs past the end of a binding goes on in the next one.
    pub fn normalise(&self, place: DescriptorIndex) -> DescriptorIndex {
        let mut element = place.element;
        for binding in self.from(place.binding) {
            if element < binding.count {
                return DescriptorIndex {
                    binding: binding.number,
                    element,
                };
            }
            element -= binding.count;
        }
        place
    }

    /// Whether a shader that uses this binding may still leave a descriptor in it untouched.
    pub fn may_be_unused(&self, number: u32) -> bool {
        self.from(number).first().is_none_or(|binding| {
            binding.count != 1 || binding.flags.contains(Flags::PARTIALLY_BOUND)
        })
    }

    fn from(&self, number: u32) -> &[Binding] {
        &self.bindings[self
            .bindings
            .partition_point(|binding| binding.number < number)..]
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn an_update_rolls_over_and_skips_empty_bindings() {
        let binding = |number, count| {
            vk::DescriptorSetLayoutBinding::default()
                .binding(number)
                .descriptor_count(count)
        };
        let bindings = [binding(4, 3), binding(0, 1), binding(1, 0)];
        // SAFETY: the info is valid.
        let layout = unsafe {
            SetLayout::new(&vk::DescriptorSetLayoutCreateInfo::default().bindings(&bindings))
        };
        assert_eq!(
            layout.normalise(DescriptorIndex {
                binding: 0,
                element: 2
            }),
            DescriptorIndex {
                binding: 4,
                element: 1
            }
        );
        assert!(!layout.may_be_unused(0));
        assert!(layout.may_be_unused(4));
    }
}
