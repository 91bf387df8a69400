//! The parts of a report that state facts rather than judge them.

pub(crate) mod fault;
pub(crate) mod guard;
pub(crate) mod locations;
pub(crate) mod missing;
pub(crate) mod profile;
pub(crate) mod signature;
pub(crate) mod suspects;
pub(crate) mod tree;
pub(crate) mod validity;
pub(crate) mod waits;
