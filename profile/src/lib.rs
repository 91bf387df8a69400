//! What the layer and `crashtrace profile` share. It is no public interface: the two are built together.
#![forbid(unsafe_code)]
#![doc(hidden)]

pub mod clock;
pub mod record;
pub mod stream;
pub mod timeline;
