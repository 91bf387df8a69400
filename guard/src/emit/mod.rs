//! Writes the guard's own code, and puts it together with the application's.

mod arithmetic;
mod assemble;
mod builder;
mod edits;

pub(crate) use arithmetic::Wide;
pub(crate) use assemble::assemble;
pub(crate) use builder::{Builder, Shared};
pub(crate) use edits::Edits;
