//! Finds the instructions of the `break` setting's line.

use std::sync::atomic::AtomicBool;
use std::sync::atomic::Ordering::Relaxed;

use crashtrace_manifest::{Breakpoint, Settings, is_same_file};
use crashtrace_shaderdb::{Database, Module, Site, SourceView, TwinSearch};
use once_cell::sync::OnceCell;

use crate::vk::log;

#[derive(Default)]
pub struct Breaks {
    databases: OnceCell<Vec<Database>>,
    was_sought: AtomicBool,
    was_found: AtomicBool,
}

impl Breaks {
    /// A stripped shader's lines are those of its debug build.
    pub fn sites(&self, settings: &Settings, module: &Module) -> Vec<Site> {
        let Some(at) = &settings.breakpoint else {
            return Vec::new();
        };
        let sites = match module.has_line_info() {
            true => sites_in(module, at),
            false => self
                .debug_build(settings, module)
                .and_then(|it| sites_in(&it, at)),
        };
        let sites = sites.unwrap_or_default();
        self.was_sought.store(true, Relaxed);
        self.was_found.fetch_or(!sites.is_empty(), Relaxed);
        sites
    }

    fn debug_build(&self, settings: &Settings, module: &Module) -> Option<Module> {
        let open =
            |path: &std::path::PathBuf| Database::open(path).inspect_err(|it| log::warn(it)).ok();
        let databases =
            (self.databases).get_or_init(|| settings.shader_db.iter().filter_map(open).collect());
        let mut search = TwinSearch::new(databases.first().map(|_| module.identity())?);
        databases.iter().for_each(|it| search.try_database(it));
        Some(search.finish().twin?.module)
    }

    /// Or the user would take the silence to mean that the line never runs.
    pub fn warn_if_absent(&self, settings: &Settings) {
        let is_absent = self.was_sought.swap(false, Relaxed) && !self.was_found.load(Relaxed);
        if let Some(at) = settings.breakpoint.as_ref().filter(|_| is_absent) {
            log::warn(format_args!(
                "no shader has code at {:?}, line {}; shaders need line information (-g), or a debug build in shader_db",
                at.file, at.line
            ));
        }
    }
}

fn sites_in(module: &Module, at: &Breakpoint) -> Option<Vec<Site>> {
    let view = SourceView::from_debug_info(module, module.entry_points().first()?, &[])?;
    Some(view.sites_at(|file| is_same_file(&at.file, file), at.line))
}
