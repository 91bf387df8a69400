//! Maps sites to decompiled GLSL. Each instruction gets an `OpLine` of its own, and the `#line`
//! directives that come out tell where it went.

use rspirv::spirv::Op;
use rustc_hash::FxHashMap;

use super::SourceView;
use super::lines::Lines;
use super::marked::{is_merge, with_markers};
use crate::spirv::instruction::Instruction;
use crate::spirv::operands::ids;
use crate::{EntryPoint, Module};

/// A decompiler is too large and too fragile for the layer, so the caller supplies it.
pub trait Decompiler {
    /// GLSL with a `#line` directive for each `OpLine`, or why there is none.
    fn decompile(&self, spirv: &[u8], entry: &EntryPoint) -> Result<String, String>;
}

impl SourceView {
    pub fn decompiled(
        module: &Module,
        entry: &EntryPoint,
        decompiler: &dyn Decompiler,
    ) -> Result<Self, String> {
        let marked = with_markers(module).ok_or("the module has no id left for line markers")?;
        let output = Output::read(&decompiler.decompile(&marked, entry)?);
        let mut numbers = FxHashMap::default();
        for function in 0..module.functions.len() {
            let code: Vec<_> = module
                .sites(function)
                .map(|(_, instruction)| instruction)
                .collect();
            output.place(module, &code, &mut numbers);
        }
        let main = output.lines.iter().rposition(|line| line == "void main()");
        numbers.extend(
            module
                .body(entry.function)
                .next()
                .map(|it| it.index)
                .zip(main),
        );
        let lines = Lines::from_numbers(module, |it| {
            numbers.get(&it.index).map(|&line| line as u32 + 1)
        });
        let listing = output.lines.iter().flat_map(|line| [line, "\n"]).collect();
        Ok(Self::of_listing(
            module,
            entry,
            &format!("{}.glsl", module.hash()),
            listing,
            lines,
        ))
    }
}

struct Output {
    lines: Vec<String>,
    /// By instruction index.
    markers: FxHashMap<usize, Marker>,
    /// Indices of the lines that begin a loop.
    loops: Vec<usize>,
}

#[derive(Clone, Copy)]
struct Marker {
    next_line: usize,
    /// No other marker came before that line.
    owns_line: bool,
}

impl Output {
    fn read(glsl: &str) -> Self {
        let mut output = Self {
            lines: Vec::new(),
            markers: FxHashMap::default(),
            loops: Vec::new(),
        };
        let mut last = None;
        for line in glsl
            .lines()
            .filter(|line| !line.contains("GL_GOOGLE_cpp_style_line_directive"))
        {
            let (statement, next_line) = (line.trim_start(), output.lines.len());
            if let Some(directive) = statement.strip_prefix("#line ") {
                last = directive
                    .split(' ')
                    .next()
                    .and_then(|index| index.parse::<usize>().ok());
                output.markers.extend(last.map(|index| {
                    (
                        index,
                        Marker {
                            next_line,
                            owns_line: false,
                        },
                    )
                }));
                continue;
            }
            if let Some(marker) = last.take().and_then(|index| output.markers.get_mut(&index)) {
                marker.owns_line = true;
            }
            if statement.starts_with("for (")
                || statement.starts_with("while (")
                || statement == "do"
            {
                output.loops.push(next_line);
            }
            output.lines.push(line.into());
        }
        output
    }

    /// Finds a line index for each instruction of one function that has one.
    fn place(
        &self,
        module: &Module,
        code: &[Instruction<'_>],
        numbers: &mut FxHashMap<usize, usize>,
    ) {
        let loop_lines = self.loop_lines(code);
        // A value with no statement of its own is written out where it is first used.
        let mut first_use: FxHashMap<u32, usize> = FxHashMap::default();
        for (position, &instruction) in code.iter().enumerate().rev() {
            let merge = position
                .checked_sub(1)
                .map(|it| code[it])
                .filter(|it| is_merge(*it));
            let line = match self.markers.get(&merge.unwrap_or(instruction).index) {
                Some(marker) if marker.owns_line => Some(marker.next_line),
                Some(_) => instruction
                    .result
                    .and_then(|id| first_use.get(&id).copied()),
                None => loop_lines[position],
            };
            if let Some(line) = line.filter(|&line| line < self.lines.len()) {
                numbers.insert(instruction.index, line);
                if !instruction.is(Op::Phi) {
                    first_use.extend(ids(module, instruction).into_iter().map(|id| (id, line)));
                }
            }
        }
    }

    /// A loop's header, condition and continue block end up in its first line, without markers.
    fn loop_lines(&self, code: &[Instruction<'_>]) -> Vec<Option<usize>> {
        let mut entered_at: FxHashMap<u32, usize> = FxHashMap::default();
        let mut by_block: FxHashMap<u32, usize> = FxHashMap::default();
        let (mut block, mut blocks) = (0, Vec::new());
        for (position, instruction) in code.iter().enumerate() {
            match instruction.op {
                Some(Op::Label) => block = instruction.result.unwrap_or(0),
                Some(Op::Branch) => {
                    let marker = self.markers.get(&instruction.index);
                    entered_at.extend(marker.map(|marker| (instruction.arg(0), marker.next_line)));
                }
                Some(Op::LoopMerge) => {
                    let first_loop_from = |start| {
                        self.loops
                            .get(self.loops.partition_point(|line| line < start))
                    };
                    if let Some(&line) = entered_at.get(&block).and_then(first_loop_from) {
                        let condition = code
                            .get(position + 1)
                            .filter(|it| it.is(Op::Branch))
                            .map(|it| it.arg(0));
                        by_block.extend(
                            [block, instruction.arg(1)]
                                .into_iter()
                                .chain(condition)
                                .map(|it| (it, line)),
                        );
                    }
                }
                _ => {}
            }
            blocks.push(block);
        }
        blocks
            .iter()
            .map(|block| by_block.get(block).copied())
            .collect()
    }
}
