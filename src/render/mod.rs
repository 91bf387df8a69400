//! Text and pages. What comes from an application or a dump stays text in all of them.

pub mod escape;
pub mod html;
pub mod origin;
pub mod page;
pub mod report;
pub mod steps;
pub mod terminal;
pub mod values;
