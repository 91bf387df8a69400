//! What the full report of a group's example adds to the group.

use anyhow::Result;
use crashtrace_analysis::{Certainty, CpuFrame, Report, SourceKind};
use crashtrace_dump::{Parts, Salvaged};
use serde::{Deserialize, Serialize};

use crate::commands::report::Options;
use crate::dump_files::DumpFile;
use crate::render::escape::clipped;
use crate::render::report::html;
use crate::symbols::Search;

#[derive(Serialize, Deserialize)]
pub struct Example {
    pub location: Option<Location>,
    pub cpu_lines: CpuLines,
    pub page: Option<String>,
}

#[derive(Default, Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CpuLines {
    /// What recorded the example's culprit. It needs `--symbols`, and is there for the same groups as `location`.
    pub recorded_at: Option<CpuLine>,
    /// What freed the example's resource, likewise.
    pub freed_at: Option<CpuLine>,
    /// Why `--symbols` gave the example no lines.
    pub missing: Option<String>,
}

/// A line of the application's own code.
#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct CpuLine {
    /// As the compiler recorded it.
    pub file: String,
    /// From 1.
    pub line: u32,
    /// The function that it lies in.
    pub function: Option<String>,
    /// It is inferred from a tail call, or its function shares its code with others.
    pub is_inferred: bool,
}

/// A line of the original source.
#[derive(Serialize, Deserialize)]
#[cfg_attr(test, derive(schemars::JsonSchema))]
pub struct Location {
    /// As the compiler recorded it.
    pub file: String,
    /// From 1.
    pub line: u32,
    /// The function that it lies in.
    pub function: Option<String>,
    /// The source line.
    pub text: Option<String>,
    /// How well the evidence supports it.
    pub certainty: Certainty,
}

impl Example {
    pub fn read(file: &DumpFile, wants_page: bool, options: &Options) -> Result<Self> {
        if !wants_page {
            (options.symbol_search).get_or_init(|| Search::up_to_own_frame(&options.symbols));
            let report = options.report(&file.read(Parts::Evidence)?.dump, &[]);
            return Ok(Self::of(&report, None, options));
        }
        let Salvaged { dump, losses, .. } = file.read(Parts::AllButReport)?;
        let overview = options.overview(&dump);
        let mut page = html::document(&overview, &losses);
        page.index = Some(super::site::INDEX_FROM_REPORT);
        Ok(Self::of(&overview.report, Some(page.render()), options))
    }

    fn of(report: &Report, page: Option<String>, options: &Options) -> Self {
        let original = report
            .location
            .as_ref()
            .filter(|it| it.source.kind == SourceKind::Original);
        let location = original.map(|found| Location {
            file: clipped(&found.file),
            line: found.line,
            function: found.function.as_deref().map(clipped),
            text: found.text.as_ref().map(|it| it.trim().to_owned()),
            certainty: found.certainty,
        });
        // One suspect of several is not put forward as if it were the one.
        let has_culprit = report
            .suspects
            .first()
            .is_some_and(|it| it.certainty != Certainty::Possible);
        let cpu_lines = CpuLines {
            recorded_at: CpuLine::of(&report.cpu_stacks.command).filter(|_| has_culprit),
            freed_at: CpuLine::of(&report.cpu_stacks.free),
            missing: options.lacking_symbols(report).next().map(|it| clipped(it)),
        };
        Self {
            location,
            cpu_lines,
            page,
        }
    }
}

impl CpuLine {
    fn of(stack: &[CpuFrame]) -> Option<Self> {
        let frame = CpuFrame::first_own(stack)?;
        Some(Self {
            file: clipped(frame.file.as_ref()?),
            line: frame.line?,
            function: frame.function.as_deref().map(clipped),
            is_inferred: frame.tail_call
                || stack
                    .iter()
                    .any(|it| it.offset == frame.offset && !it.merged_with.is_empty()),
        })
    }

    pub fn place(&self) -> String {
        let doubt = if self.is_inferred { " (inferred)" } else { "" };
        place(&self.file, self.line, self.function.as_deref()) + doubt
    }
}

impl Location {
    pub fn place(&self) -> String {
        place(&self.file, self.line, self.function.as_deref())
    }
}

fn place(file: &str, line: u32, function: Option<&str>) -> String {
    match function {
        Some(name) => format!("{file}:{line} in {name}"),
        None => format!("{file}:{line}"),
    }
}
