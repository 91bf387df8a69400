//! The dump file, through the crate's public functions.

mod every_type;
mod reading;
mod salvage;
mod saving;
