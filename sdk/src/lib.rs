//! Callbacks and requests for applications that run under crashtrace. There is nothing to link,
//! and without the layer every call is a harmless no-op.
//!
//! ```no_run
//! use crashtrace_sdk::{Callbacks, Crashtrace, Description};
//!
//! struct Game;
//!
//! impl Callbacks for Game {
//!     fn describe(&self, description: &mut Description) {
//!         description.add_value("level", "harbour");
//!     }
//! }
//!
//! # fn start(instance: &ash::Instance, device: &ash::Device) {
//! let mut crashtrace = Crashtrace::new(instance, device);
//! crashtrace.set_callbacks(Game);
//! # }
//! ```

pub mod abi;
mod bundle;
mod callbacks;
mod connection;
mod registry;
mod unsent;

pub use bundle::enable_bundle;
pub use callbacks::{Callbacks, Description, ShaderReason, Trigger};
pub use connection::{Crashtrace, DumpStatus};
pub use unsent::{Mark, UnsentDump};

use std::ffi::CString;

/// A NUL would cut the text short, so it is replaced.
fn c_string(text: &str) -> CString {
    CString::new(text.replace('\0', "\u{fffd}")).unwrap_or_default()
}
