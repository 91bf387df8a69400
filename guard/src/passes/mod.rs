//! Decides what to check, and writes the checks.

pub(crate) mod accesses;
mod bases;
pub(crate) mod breaks;
pub(crate) mod calls;
mod defuse;
mod handles;
mod indices;
pub(crate) mod loops;
mod origins;
mod pointers;
pub(crate) mod record;
mod skip;
pub(crate) mod values;
