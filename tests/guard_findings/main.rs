//! What guarded shaders find on a real driver, and how the report tells it.
#![cfg(target_os = "linux")]

mod cases;
#[path = "../common/mod.rs"]
mod common;
#[path = "../../shaderdb/tests/common/mod.rs"]
mod compilers;
mod differential;
mod field;
mod handles;
mod kinds;
mod legal;
mod long_loops;
mod matrices;
mod replay;
mod support;
mod tables;
