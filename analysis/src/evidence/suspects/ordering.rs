//! What the barriers seen so far make each class of work wait for.

use crashtrace_dump::{BarrierBehaviour, Dependency, Effect};

use super::stages::{Class, Classes};
use super::stream::{Entry, Item};

/// For each class, a position: all work of that class before it is meant.
pub(crate) type Watermarks = [usize; Class::COUNT];

pub(crate) fn raise(watermarks: &mut Watermarks, to: &Watermarks) {
    for (mark, other) in watermarks.iter_mut().zip(to) {
        *mark = (*mark).max(*other);
    }
}

/// A vector clock over the classes, so that chains of barriers cost nothing extra.
pub(crate) struct Ordering {
    drains: bool,
    awaited: [Watermarks; Class::COUNT],
}

impl Ordering {
    pub fn new(behaviour: BarrierBehaviour) -> Self {
        Self {
            drains: behaviour == BarrierBehaviour::DrainsEverything,
            awaited: Default::default(),
        }
    }

    /// The work that is over before a command of `class`, recorded here, begins.
    pub fn awaited_by(&self, class: Class) -> &Watermarks {
        &self.awaited[class as usize]
    }

    pub fn step(&mut self, position: usize, entry: &Entry) {
        // A barrier inside a pass orders only regions of the framebuffer.
        if entry.place.pass.is_some() {
            return;
        }
        let everything = || [[position; Class::COUNT]; Class::COUNT];
        match (entry.item, entry.effect()) {
            (Item::Marker(marker), _) if marker.serialises => self.awaited = everything(),
            (_, Some(Effect::Barrier { .. })) if self.drains => self.awaited = everything(),
            (_, Some(Effect::Barrier { dependencies })) => match &dependencies[..] {
                [only] if is_full(only) => self.awaited = everything(),
                [only] => self.hold(only, &source(&self.awaited, only, position)),
                several => {
                    // The dependencies of one barrier do not chain with each other.
                    let before = self.awaited;
                    for dependency in several {
                        self.hold(dependency, &source(&before, dependency, position));
                    }
                }
            },
            _ => {}
        }
    }

    fn hold(&mut self, dependency: &Dependency, source: &Watermarks) {
        for class in Classes::held_by(dependency.destination.0).indices() {
            raise(&mut self.awaited[class], source);
        }
    }
}

fn is_full(dependency: &Dependency) -> bool {
    Classes::covered_by(dependency.source.0) == Classes::ALL
        && Classes::held_by(dependency.destination.0) == Classes::ALL
}

/// The work that a dependency at `position` waits for.
fn source(awaited: &[Watermarks], dependency: &Dependency, position: usize) -> Watermarks {
    let mut source = Watermarks::default();
    for class in Classes::covered_by(dependency.source.0).indices() {
        raise(&mut source, &awaited[class]);
        source[class] = position;
    }
    source
}
