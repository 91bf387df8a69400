//! Descriptor sets, and what has been written to them.

pub mod counted;
pub mod encoded;
pub mod layout;
pub mod pool;
pub mod set;
mod slots;
pub mod table;
pub mod writes;
