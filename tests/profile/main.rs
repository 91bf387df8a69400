//! `crashtrace profile`, and what profiling adds to a dump.
//!
//! A slow command is one that sleeps in a trap for a known time. So the tests assert lower bounds and
//! which region holds the time, and never that something was quick.

#[path = "../common/mod.rs"]
mod common;

mod compiled;
mod dumps;
mod ending;
mod programs;
mod recording;
mod slow_pass;
mod submitting;
mod support;
