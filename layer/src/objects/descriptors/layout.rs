//! Descriptor set layouts.

use ash::vk;

use crate::{chain, ffi};

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub struct Place {
    pub binding: u32,
    pub element: u32,
}

struct Binding {
    number: u32,
    count: u32,
    partially_bound: bool,
}

#[derive(Default)]
pub struct SetLayout {
    /// Sorted by number.
    bindings: Vec<Binding>,
}

impl SetLayout {
    /// # Safety
    /// `info` is valid.
    pub unsafe fn new(info: &vk::DescriptorSetLayoutCreateInfo) -> Self {
        // SAFETY: the caller's promise.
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
            partially_bound: flags
                .get(index)
                .is_some_and(|flags| flags.contains(vk::DescriptorBindingFlags::PARTIALLY_BOUND)),
        };
        let mut bindings: Vec<_> = given.iter().enumerate().map(binding).collect();
        bindings.sort_unstable_by_key(|binding| binding.number);
        Self { bindings }
    }

    /// An update that runs past the end of a binding goes on in the next one.
    pub fn normalise(&self, place: Place) -> Place {
        let mut element = place.element;
        for binding in self.from(place.binding) {
            if element < binding.count {
                return Place {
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
        self.from(number)
            .first()
            .is_none_or(|binding| binding.count != 1 || binding.partially_bound)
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
            layout.normalise(Place {
                binding: 0,
                element: 2
            }),
            Place {
                binding: 4,
                element: 1
            }
        );
        assert!(!layout.may_be_unused(0));
        assert!(layout.may_be_unused(4));
    }
}
