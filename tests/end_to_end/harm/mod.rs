//! The ways in which watching a program could hurt it, or lose its dump.

mod capture;
mod excerpt;
mod handles;
mod memory;
mod signals;
mod stalls;
