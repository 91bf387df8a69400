//! Maps sites to decompiled GLSL. Each instruction gets an `OpLine` of its own, and the `#line`
//! directives that come out tell where it went.

use rspirv::spirv::Op;
use rustc_hash::FxHashMap;

use super::SourceView;
use super::lines::Lines;
use crate::spirv::instruction::{Instruction, emit, to_bytes};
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

fn is_merge(instruction: Instruction<'_>) -> bool {
    instruction.is(Op::LoopMerge) || instruction.is(Op::SelectionMerge)
}

/// The module with its names, no other debug information, and each instruction's index as its line.
fn with_markers(module: &Module) -> Option<Vec<u8>> {
    use Op::*;
    let mut out = module.words.get(..5)?.to_vec();
    let file = out[3];
    out[3] = file.checked_add(1)?;
    let first_function = module.functions.first()?.body.start;
    let (mut has_file, mut after_merge) = (false, false);
    for instruction in module.instructions() {
        let is_kept_name = (instruction.is(Name) || instruction.is(MemberName))
            && module
                .definition(instruction.arg(0))
                .is_some_and(|target| !target.is_debug);
        if instruction.is_debug && !is_kept_name {
            continue;
        }
        let precedes_strings = matches!(
            instruction.op,
            Some(
                Capability
                    | Extension
                    | ExtInstImport
                    | MemoryModel
                    | EntryPoint
                    | ExecutionMode
                    | ExecutionModeId
            )
        );
        if !precedes_strings && !std::mem::replace(&mut has_file, true) {
            emit(&mut out, String, &[file, u32::from(b'x')]);
        }
        // A marker in a loop's header would keep the decompiler from seeing a `for` loop.
        let unmarked = matches!(
            instruction.op,
            Some(Label | Phi | Variable | FunctionParameter | FunctionEnd | LoopMerge)
        );
        if instruction.index >= first_function && !unmarked && !after_merge {
            emit(&mut out, Line, &[file, instruction.index as u32, 0]);
        }
        after_merge = is_merge(instruction);
        out.extend_from_slice(instruction.words);
    }
    Some(to_bytes(&out))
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
