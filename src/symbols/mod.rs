//! Names for the frames of CPU stacks, from the studio's own files.

mod dwarf;
mod files;
mod pdb;
mod tail_calls;

use std::cell::RefCell;
use std::collections::{HashMap, HashSet};
use std::path::PathBuf;

use anyhow::Result;
use crashtrace_analysis::{CpuFrame, Excerpt, Report};
use crashtrace_shaderdb::SourceRoots;
use files::{DebugFile, Files, Format};

const LINES_AROUND: u32 = 3;

const LACK: &str = "the lines of ";

/// The Vulkan call that a stack ends in.
#[derive(Clone, PartialEq, Eq, Hash)]
enum Target {
    Command(String),
    Destruction,
    Creation,
}

impl Target {
    fn may_be(&self, function: &str) -> bool {
        let starts = |prefixes: [&str; 2]| prefixes.iter().any(|it| function.starts_with(it));
        match self {
            Self::Command(name) => function == name,
            Self::Destruction => starts(["vkDestroy", "vkFree"]),
            Self::Creation => starts(["vkCreate", "vkAllocate"]),
        }
    }
}

/// One function at an address.
#[derive(Clone, Default)]
struct Named {
    function: Option<String>,
    file: Option<String>,
    line: Option<u32>,
    merged_with: Vec<String>,
}

/// The debug info of one module.
trait DebugInfo {
    /// The functions that the instruction at this offset lies in, the innermost first.
    fn at(&self, offset: u64) -> Vec<Named>;

    /// The functions that the call before this return address went through, by jumps, on its way to
    /// `target`. Each comes with those inlined into it.
    fn tail_calls(&self, _return_offset: u64, _target: &Target) -> Vec<Vec<Named>> {
        Vec::new()
    }
}

/// A module's name and build id.
type ModuleKey = (String, Option<String>);

/// A module's debug info. An answer may take a pass over all of it, and many dumps ask the same.
#[derive(Default)]
struct Opened {
    info: Option<Box<dyn DebugInfo>>,
    /// Why it has no lines, if so.
    lack: Option<String>,
    functions: HashMap<u64, Vec<Named>>,
    jumps: HashMap<(u64, Target), Vec<Vec<Named>>>,
}

impl Opened {
    fn at(&mut self, offset: u64) -> Vec<Named> {
        let Some(info) = &self.info else {
            return Vec::new();
        };
        let known = self.functions.entry(offset);
        known.or_insert_with(|| info.at(offset)).clone()
    }

    fn tail_calls(&mut self, return_offset: u64, target: &Target) -> Vec<Vec<Named>> {
        let Some(info) = &self.info else {
            return Vec::new();
        };
        let known = self.jumps.entry((return_offset, target.clone()));
        (known.or_insert_with(|| info.tail_calls(return_offset, target))).clone()
    }
}

pub struct Search {
    files: Files,
    /// Those of the latest report. The next is often of the same build.
    opened: RefCell<HashMap<ModuleKey, Opened>>,
    names_outer_frames: bool,
}

impl Search {
    /// `loaded` are the files that a program which has just run was loaded from.
    pub fn new(folders: &[PathBuf], loaded: &[PathBuf]) -> Self {
        Self {
            files: Files::new(folders, loaded),
            opened: RefCell::default(),
            names_outer_frames: true,
        }
    }

    /// Names no frame past `CpuFrame::first_own`. Every stack ends in the C library, whose debug
    /// info takes 35 MB where it is installed.
    pub fn up_to_own_frame(folders: &[PathBuf]) -> Self {
        Self {
            names_outer_frames: false,
            ..Self::new(folders, &[])
        }
    }
}

fn module_of(frame: &CpuFrame) -> ModuleKey {
    (frame.module.clone(), frame.build_id.clone())
}

/// Fills in the report's frames, and adds to `missing` what it cannot.
pub fn resolve(report: &mut Report, search: &Search, source_roots: &[PathBuf]) {
    let command = report
        .suspects
        .first()
        .map_or("", |it| &it.command)
        .to_owned();
    let targets = [
        Target::Command(command),
        Target::Destruction,
        Target::Creation,
    ];
    let (mut opened, mut roots) = (search.opened.borrow_mut(), SourceRoots::new(source_roots));
    let stacks = report.cpu_stacks.all_mut().into_iter();
    let modules: HashSet<_> = stacks.flat_map(|it| it.iter().map(module_of)).collect();
    opened.retain(|module, _| modules.contains(module));
    let mut lacking = HashSet::new();
    for (stack, target) in report.cpu_stacks.all_mut().into_iter().zip(targets) {
        for (index, frame) in std::mem::take(stack).into_iter().enumerate() {
            if !search.names_outer_frames && stack.iter().any(|it| !it.is_library()) {
                break;
            }
            let entry = opened.entry(module_of(&frame));
            let module = entry.or_insert_with(|| open(&search.files, &frame));
            if index == 0 {
                // Every stack ends in the system's libraries, whose symbols nobody expects.
                let lack = (module.lack.as_ref()).filter(|_| lacking.insert(module_of(&frame)));
                (report.missing).extend(lack.map(|why| format!("{LACK}{}: {why}", frame.module)));
                for functions in module.tail_calls(frame.offset.0, &target) {
                    stack.extend(named(&frame, functions, true));
                }
            }
            // A return address lies just past its call.
            match module.at(frame.offset.0.saturating_sub(1)) {
                functions if functions.is_empty() => stack.push(frame),
                functions => stack.extend(named(&frame, functions, false)),
            }
        }
        for frame in stack {
            frame.source = source(frame, &mut roots);
        }
    }
}

/// What `resolve` has added to `missing`.
pub fn lacks(report: &Report) -> impl Iterator<Item = &String> {
    report.missing.iter().filter(|it| it.starts_with(LACK))
}

fn open(files: &Files, frame: &CpuFrame) -> Opened {
    let found = files.find(&frame.module, frame.build_id.as_deref());
    let outcome = found.and_then(|file| {
        let path = file.path.display();
        let info = read(&file).map_err(|error| format!("cannot read {path}: {error:#}"))?;
        let lack = (!file.has_lines).then(|| {
            format!("{path} has none; pass --symbols with its debug file, or compile with -g")
        });
        Ok((Some(info), lack))
    });
    let (info, lack) = outcome.unwrap_or_else(|why| (None, Some(why)));
    Opened {
        info,
        lack,
        ..Opened::default()
    }
}

fn read(file: &DebugFile) -> Result<Box<dyn DebugInfo>> {
    Ok(match file.format {
        Format::Object => Box::new(dwarf::Dwarf::open(&file.path)?),
        Format::Pdb => Box::new(pdb::Pdb::open(&file.path)?),
    })
}

fn named(
    frame: &CpuFrame,
    functions: Vec<Named>,
    tail_call: bool,
) -> impl Iterator<Item = CpuFrame> {
    let count = functions.len();
    functions.into_iter().enumerate().map(move |(index, it)| {
        let mut frame = frame.clone();
        (frame.function, frame.file, frame.merged_with) = (it.function, it.file, it.merged_with);
        frame.line = it.line.filter(|line| *line > 0);
        (frame.inlined, frame.tail_call) = (index + 1 < count, tail_call);
        frame
    })
}

/// The path comes from the studio's debug info and not from the dump, so it may be followed.
fn source(frame: &CpuFrame, roots: &mut SourceRoots) -> Option<Excerpt> {
    let (file, line) = frame.file.as_ref().zip(frame.line)?;
    let recorded = || std::fs::read(file).ok();
    let folder = file.rsplit(['/', '\\']).nth(1);
    let text = match roots.read(file).ok().filter(|_| !frame.is_library()) {
        Some((path, text)) if path.iter().nth_back(1) == folder.map(AsRef::as_ref) => text,
        // Only its name is the same, so it may be another file.
        Some((_, text)) => recorded().unwrap_or(text),
        None => recorded()?,
    };
    let lines = String::from_utf8_lossy(&text);
    let lines = (1..).zip(lines.lines().map(Into::into));
    let mut excerpt = Excerpt::default();
    excerpt.file = file.clone();
    excerpt.lines = lines
        .filter(|it| line.abs_diff(it.0) <= LINES_AROUND)
        .collect();
    Some(excerpt)
}
