//! The layouts that the host and the guarded code share.

pub(crate) mod addresses;
pub mod logs;
pub(crate) mod notes;
pub mod root;
pub(crate) mod slots;
