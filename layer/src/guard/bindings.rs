//! The application's bindings at one bind point, kept so that they can be made again.
//!
//! Binding the context set disturbs every set that was bound with an incompatible layout, and the
//! application may still count on those. Repeating its calls in their order restores all that it had.

use std::sync::Arc;

use ash::vk;

use super::layouts::Layout;
use super::pushed::Write;

#[derive(Default)]
pub struct Bindings {
    /// Only those of which something has not been replaced since.
    calls: Vec<Call>,
}

pub struct Call {
    pub layout: vk::PipelineLayout,
    pub twin: Option<Arc<Layout>>,
    pub first_set: u32,
    pub contents: Contents,
}

#[derive(Clone)]
pub enum Contents {
    Sets {
        sets: Vec<vk::DescriptorSet>,
        dynamic_offsets: Vec<u32>,
        /// Per set, whether it is still the one bound there.
        current: Vec<bool>,
    },
    Pushed(Vec<Write>),
}

impl Contents {
    pub fn sets(sets: &[vk::DescriptorSet], dynamic_offsets: &[u32]) -> Self {
        let is_bound = |set: &vk::DescriptorSet| *set != vk::DescriptorSet::null();
        Self::Sets {
            sets: sets.to_vec(),
            dynamic_offsets: dynamic_offsets.to_vec(),
            current: sets.iter().map(is_bound).collect(),
        }
    }
}

impl Call {
    fn binds(&self, index: u32) -> bool {
        let position = index.wrapping_sub(self.first_set) as usize;
        match &self.contents {
            Contents::Sets { current, .. } => current.get(position) == Some(&true),
            Contents::Pushed(_) => position == 0,
        }
    }

    fn last_set(&self) -> usize {
        let count = match &self.contents {
            Contents::Sets { sets, .. } => sets.len(),
            Contents::Pushed(_) => 1,
        };
        (self.first_set as usize + count).saturating_sub(1)
    }

    /// Says whether anything is left.
    fn give_way_to(&mut self, later: &Self) -> bool {
        match (&mut self.contents, &later.contents) {
            (Contents::Sets { current, .. }, _) => {
                for (index, current) in (self.first_set..).zip(current.iter_mut()) {
                    *current &= !later.binds(index);
                }
                current.contains(&true)
            }
            (Contents::Pushed(_), _) if !later.binds(self.first_set) => true,
            // Pushes add up.
            (Contents::Pushed(writes), Contents::Pushed(later)) => {
                writes.retain(|write| !later.iter().any(|later| later.replaces(write)));
                !writes.is_empty()
            }
            (Contents::Pushed(_), Contents::Sets { .. }) => false,
        }
    }
}

impl Bindings {
    pub fn add(&mut self, call: Call) {
        self.calls.retain_mut(|earlier| earlier.give_way_to(&call));
        self.calls.push(call);
    }

    /// `None` for a pushed set.
    pub fn set_at(&self, index: u32) -> Option<vk::DescriptorSet> {
        let call = self.calls.iter().rfind(|call| call.binds(index))?;
        match &call.contents {
            Contents::Sets { sets, .. } => sets.get((index - call.first_set) as usize).copied(),
            Contents::Pushed(_) => None,
        }
    }

    /// The calls to repeat once the context set has been bound with this layout.
    pub fn to_restore_after(&self, layout: &Layout) -> &[Call] {
        let is_undisturbed = |call: &Call| {
            let signature = |layout: &Layout| layout.signatures.get(call.last_set()).copied();
            let own = call.twin.as_deref().and_then(signature);
            own.is_some() && own == signature(layout)
        };
        if self.calls.iter().all(is_undisturbed) {
            &[]
        } else {
            &self.calls
        }
    }
}

#[cfg(test)]
mod tests {
    use ash::vk::Handle;

    use super::*;

    fn bind(bindings: &mut Bindings, first_set: u32, sets: &[u64]) {
        let sets: Vec<_> = sets.iter().copied().map(Handle::from_raw).collect();
        bindings.add(Call {
            layout: vk::PipelineLayout::null(),
            twin: None,
            first_set,
            contents: Contents::sets(&sets, &[]),
        });
    }

    #[test]
    fn a_call_is_kept_until_all_of_it_is_replaced() {
        let mut bindings = Bindings::default();
        bind(&mut bindings, 0, &[10, 11]);
        for set in 20..1000 {
            bind(&mut bindings, 1, &[set]);
        }
        bind(&mut bindings, 0, &[0, 0, 12]);
        let bound = [0, 1, 2, 3].map(|index| bindings.set_at(index).map(Handle::as_raw));
        assert_eq!(bound, [Some(10), Some(999), Some(12), None]);
        assert_eq!(bindings.calls.len(), 3);
        bind(&mut bindings, 0, &[1, 2, 3]);
        assert_eq!(bindings.calls.len(), 1);
    }
}
