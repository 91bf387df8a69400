//! From an instruction to a line of text: the source, decompiled GLSL or disassembly.

mod compare;
mod decompiled;
mod disassembly;
mod embedded;
mod enclosing;
mod lines;
mod marked;
mod names;
mod roots;
mod scopes;
mod text;

pub use roots::SourceRoots;
use std::path::PathBuf;

pub(crate) use compare::disagreement;
pub use decompiled::Decompiler;
pub use embedded::SourceFile;
pub(crate) use lines::Lines;
use lines::Position;
use rspirv::spirv::Op;
use rustc_hash::FxHashMap;
use scopes::Scopes;
use text::{Files, Text};

use crate::{EntryPoint, Module, Site};

const MAX_FRAMES: usize = 64;
/// A module with more has not been inlined.
const MAX_FUNCTIONS_COMPARED: usize = 64;
const MAX_FILES_FROM_DISK: usize = 256;

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Location {
    /// As the compiler recorded it: text, never a path to open.
    pub file: String,
    pub line: u32,
    pub column: Option<u32>,
    pub text: Option<String>,
    pub function: Option<String>,
    /// Innermost first. It stops short of the entry point at a function with several callers.
    pub call_stack: Vec<Frame>,
}

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Frame {
    pub function: Option<String>,
    pub file: Option<String>,
    pub line: Option<u32>,
}

/// One entry point of a module, as text.
pub struct SourceView {
    files: Files,
    lines: Lines,
    scopes: Scopes,
    function_names: FxHashMap<u32, String>,
    /// `None` for a function that is called in several places.
    only_caller: FxHashMap<u32, Option<Site>>,
    entry_function: u32,
    listing: Option<String>,
    notes: Vec<String>,
}

impl SourceView {
    /// `None` if the module has no lines. Files that it has no text for are looked for below
    /// `source_roots`, and nowhere else.
    pub fn from_debug_info(
        module: &Module,
        entry: &EntryPoint,
        source_roots: &[PathBuf],
    ) -> Option<Self> {
        if !module.has_line_info() {
            return None;
        }
        let mut files = Files::embedded_in(module);
        let lines = Lines::recorded_in(module, &mut files);
        let scopes = Scopes::of(module, &mut files);
        let mut view = Self::new(module, entry, files, lines);
        view.scopes = scopes;
        view.read_missing_files(source_roots);
        Some(view)
    }

    /// A view of text that was made from the module; `lines` refer to file 0.
    fn of_listing(
        module: &Module,
        entry: &EntryPoint,
        name: &str,
        listing: String,
        lines: Lines,
    ) -> Self {
        let mut files = Files::default();
        files.add_listing(name, &listing);
        Self {
            listing: Some(listing),
            ..Self::new(module, entry, files, lines)
        }
    }

    fn new(module: &Module, entry: &EntryPoint, files: Files, lines: Lines) -> Self {
        let mut function_names = FxHashMap::default();
        let mut only_caller = FxHashMap::default();
        for function in module.reachable_functions(entry) {
            let name = module
                .name(module.functions[function].id, None)
                .map(|name| plain_name(&name).to_owned());
            let name = name.or_else(|| (function == entry.function).then(|| entry.name.clone()));
            function_names.extend(name.map(|name| (function as u32, name)));
            for (site, call) in module
                .sites(function)
                .filter(|(_, it)| it.is(Op::FunctionCall))
            {
                if let Some(callee) = module.function_index(call.arg(0)) {
                    only_caller
                        .entry(callee as u32)
                        .and_modify(|only| *only = None)
                        .or_insert(Some(site));
                }
            }
        }
        Self {
            files,
            lines,
            scopes: Scopes::default(),
            function_names,
            only_caller,
            entry_function: entry.function as u32,
            listing: None,
            notes: Vec::new(),
        }
    }

    /// `None` where the instruction has no line, or one that lies outside the embedded text.
    pub fn locate(&self, site: Site) -> Option<Location> {
        self.locate_called(site, &[])
    }

    /// As `locate`, where the calls that led there are known, innermost first.
    pub fn locate_called(&self, site: Site, calls: &[Site]) -> Option<Location> {
        self.location(self.lines.position(site)?, self.call_stack(site, calls))
    }

    /// Where the entry point begins.
    pub fn entry_location(&self) -> Option<Location> {
        let function = self.entry_function;
        let declared = self.scopes.declaration(function);
        let mut positions = declared.into_iter().chain(self.lines.of_function(function));
        positions.find_map(|position| {
            let frame = self.frame(self.function_names.get(&function).cloned(), Some(position));
            self.location(position, vec![frame])
        })
    }

    /// The numbered lines around a location, as far as they are known.
    pub fn excerpt(&self, location: &Location, before: u32, after: u32) -> Vec<(u32, String)> {
        let range = location.line.saturating_sub(before)..=location.line.saturating_add(after);
        self.files
            .find(&location.file)
            .map_or_else(Vec::new, |file| self.files.excerpt(file, range))
    }

    /// The numbered lines of a file that a location names, as far as they are known.
    pub fn text_of(&self, file: &str, max_lines: u32) -> Vec<(u32, String)> {
        let file = self.files.find(file);
        file.map_or_else(Vec::new, |file| self.files.excerpt(file, 1..=max_lines))
    }

    /// The instructions on that line of each file whose name `is_file` accepts.
    pub fn sites_at(&self, is_file: impl Fn(&str) -> bool, line: u32) -> Vec<Site> {
        let mut sites = Vec::new();
        for (function, positions) in (0..).zip(&self.lines.0) {
            for (instruction, position) in (0..).zip(positions) {
                if position.is_some_and(|it| it.line == line && is_file(self.files.name(it.file))) {
                    sites.push(Site {
                        function,
                        instruction,
                    });
                }
            }
        }
        sites
    }

    /// The whole text of a decompiled or disassembled view.
    pub fn listing(&self) -> Option<&str> {
        self.listing.as_deref()
    }

    /// What became of each file whose text the module does not hold.
    pub fn notes(&self) -> &[String] {
        &self.notes
    }

    fn location(&self, position: Position, call_stack: Vec<Frame>) -> Option<Location> {
        let text = match self.files.text(position.file, position.line) {
            Text::Known(text) => Some(text.to_owned()),
            Text::Unknown => None,
            Text::Outside => return None,
        };
        let fits = |column: u32| {
            text.as_ref()
                .is_none_or(|text| column as usize <= text.len())
        };
        Some(Location {
            file: self.files.name(position.file).to_owned(),
            line: position.line,
            column: Some(position.column).filter(|&column| column > 0 && fits(column)),
            text,
            function: call_stack.first().and_then(|frame| frame.function.clone()),
            call_stack,
        })
    }

    fn call_stack(&self, innermost: Site, calls: &[Site]) -> Vec<Frame> {
        let (mut frames, mut calls) = (Vec::new(), calls.iter().copied());
        let mut next = Some(innermost);
        while let Some(site) = next.filter(|_| frames.len() < MAX_FRAMES) {
            let position = self.lines.position(site);
            let (scope, mut inlined_at) = position.map_or((0, 0), |it| (it.scope, it.inlined_at));
            let own_name = || {
                self.function_names
                    .get(&site.function)
                    .filter(|_| inlined_at == 0)
                    .cloned()
            };
            let name = self.scopes.function_name(scope).or_else(own_name);
            let by_text = position
                .filter(|_| scope == 0 && self.listing.is_none())
                .and_then(|it| enclosing::function_at(&self.files, it.file, it.line));
            match by_text.filter(|it| !self.is_function(it)) {
                Some(inlined) => frames.push(self.frame(Some(inlined.into()), position)),
                None => frames.push(self.frame(name, position)),
            }
            while let Some(call) = self
                .scopes
                .inlined_call(inlined_at)
                .filter(|_| frames.len() < MAX_FRAMES)
            {
                frames.push(self.frame(self.scopes.function_name(call.scope), Some(call)));
                inlined_at = call.inlined_at;
            }
            next = calls
                .next()
                .or_else(|| *self.only_caller.get(&site.function)?);
        }
        frames
    }

    /// Slang puts a namespace or a type before the name.
    fn is_function(&self, name: &str) -> bool {
        let is_it = |it: &String| it.rsplit(['.', ':']).next() == Some(name);
        self.function_names.len() > MAX_FUNCTIONS_COMPARED
            || self.function_names.values().any(is_it)
    }

    fn frame(&self, function: Option<String>, position: Option<Position>) -> Frame {
        let position =
            position.filter(|it| it.line > 0 && self.files.text(it.file, it.line) != Text::Outside);
        Frame {
            function,
            file: position.map(|it| self.files.name(it.file).to_owned()),
            line: position.map(|it| it.line),
        }
    }

    fn read_missing_files(&mut self, source_roots: &[PathBuf]) {
        let mut roots = SourceRoots::new(source_roots);
        let lack = |file| Some((file, self.files.lack_of_text(file)?));
        let missing: Vec<_> = self.lines.files().into_iter().filter_map(lack).collect();
        for (file, lack) in missing.into_iter().take(MAX_FILES_FROM_DISK) {
            let name = self.files.name(file).to_owned();
            let result = match roots.read(&name) {
                Ok((path, text)) => {
                    self.files.add_source(file, &text);
                    format!(
                        "read from {}, which may have changed since it was compiled",
                        path.display()
                    )
                }
                Err(reason) => reason,
            };
            self.notes
                .push(format!("source of {name}: {lack}; {result}"));
        }
    }
}

/// glslang appends the parameter types, as in `blur(vf4;`. An HLSL entry point's body is `@main`
/// there, and `src.main` in DXC.
fn plain_name(name: &str) -> &str {
    let name = name.split('(').next().unwrap_or(name);
    name.trim_start_matches('@').trim_start_matches("src.")
}
