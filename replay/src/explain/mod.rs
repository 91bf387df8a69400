//! A replay in the source's own terms: steps, the origin of the bad value, and whether the GPU agrees.

mod agreement;
mod memory;
mod names;
mod origin;
mod shadows;
mod steps;
mod values;

pub use agreement::{Agreement, Difference};
pub use memory::{Memory, MemoryKind, Written};
pub use names::Names;
pub use origin::{Link, LinkKind, Origin};
pub use steps::{Call, Step, Steps};
