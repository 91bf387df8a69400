//! The layouts that the host and the guarded code share.

pub(crate) mod addresses;
pub mod root;
pub(crate) mod slots;
