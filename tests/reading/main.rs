//! Reading dumps as a user does: pages, triage, schemas, and files from strangers.
#![cfg(target_os = "linux")]

mod browser;
#[path = "../common/mod.rs"]
mod common;
mod examples;
mod fuzz;
mod layout;
mod pages;
mod report;
mod schema;
mod sent;
mod shader_commands;
mod site;
mod site_pages;
mod snapshots;
mod stepping;
mod strangers;
mod support;
#[allow(unused, reason = "the analysis tests use the rest")]
#[path = "../../analysis/tests/analysis/synthetic.rs"]
mod synthetic;
mod terminal;
mod triage;
mod upload;
