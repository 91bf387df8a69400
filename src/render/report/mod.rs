//! A report as text or as a page.

mod arguments;
mod context;
mod findings;
pub mod html;
mod profile;
mod source;
pub mod stacks;
mod suspects;
pub mod text;

pub use context::{application_version, driver};
