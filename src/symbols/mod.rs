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

/// Tells by its name whether a Vulkan function can be the one that a stack ends in.
type Target<'a> = &'a dyn Fn(&str) -> bool;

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

    /// The functions that the call before this return address went through, by jumps, on its way to a
    /// function that `is_target`. Each comes with those inlined into it.
    fn tail_calls(&self, _return_offset: u64, _is_target: Target) -> Vec<Vec<Named>> {
        Vec::new()
    }
}

/// A module's name and build id.
type ModuleKey = (String, Option<String>);
/// With why it has no lines, if so.
type Opened = (Option<Box<dyn DebugInfo>>, Option<String>);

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
    let targets: [Target; 3] = [
        &|it| it == command,
        &|it| it.starts_with("vkDestroy") || it.starts_with("vkFree"),
        &|it| it.starts_with("vkCreate") || it.starts_with("vkAllocate"),
    ];
    let (mut opened, mut roots) = (search.opened.borrow_mut(), SourceRoots::new(source_roots));
    let stacks = report.cpu_stacks.all_mut().into_iter();
    let modules: HashSet<_> = stacks.flat_map(|it| it.iter().map(module_of)).collect();
    opened.retain(|module, _| modules.contains(module));
    let mut lacking = HashSet::new();
    for (stack, is_target) in report.cpu_stacks.all_mut().into_iter().zip(targets) {
        for (index, frame) in std::mem::take(stack).into_iter().enumerate() {
            if !search.names_outer_frames && stack.iter().any(|it| !it.is_library()) {
                break;
            }
            let entry = opened.entry(module_of(&frame));
            let (info, lack) = entry.or_insert_with(|| open(&search.files, &frame));
            // Every stack ends in the system's libraries, whose symbols nobody expects.
            if index == 0 && lacking.insert(module_of(&frame)) {
                let lack = lack.as_ref();
                (report.missing).extend(lack.map(|why| format!("{LACK}{}: {why}", frame.module)));
            }
            let (offset, info) = (frame.offset.0, info.as_deref());
            let skipped = info
                .filter(|_| index == 0)
                .map(|it| it.tail_calls(offset, is_target));
            for functions in skipped.into_iter().flatten() {
                stack.extend(named(&frame, functions, true));
            }
            // A return address lies just past its call.
            match info.map(|it| it.at(offset.saturating_sub(1))) {
                Some(functions) if !functions.is_empty() => {
                    stack.extend(named(&frame, functions, false))
                }
                _ => stack.push(frame),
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
    let file = match files.find(&frame.module, frame.build_id.as_deref()) {
        Ok(file) => file,
        Err(why) => return (None, Some(why)),
    };
    let path = file.path.display();
    match read(&file) {
        Ok(info) if file.has_lines => (Some(info), None),
        Ok(info) => {
            let why =
                format!("{path} has none; pass --symbols with its debug file, or compile with -g");
            (Some(info), Some(why))
        }
        Err(error) => (None, Some(format!("cannot read {path}: {error:#}"))),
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
