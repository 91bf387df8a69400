//! What a snapshot shows, before any judgement. `Case` holds it all.

pub(crate) mod aborts;
pub(crate) mod address;
pub(crate) mod addresses_in_arguments;
pub(crate) mod arguments;
pub(crate) mod bound_memory;
pub(crate) mod capture;
pub(crate) mod case;
pub(crate) mod diagnosis;
pub(crate) mod earlier;
pub(crate) mod evaluation;
pub(crate) mod launches;
pub(crate) mod objects;
pub(crate) mod phrases;
pub(crate) mod pointers;
mod replays;
pub(crate) mod shaders;
pub(crate) mod suspects;
pub(crate) mod traced;
pub(crate) mod traffic;
pub(crate) mod uses;
pub(crate) mod values;
