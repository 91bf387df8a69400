//! Callbacks and requests for applications that run under crashtrace.

pub mod abi;
