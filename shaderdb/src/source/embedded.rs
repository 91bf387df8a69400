//! The source text that a module carries.

use rspirv::spirv::Op;
use rustc_hash::FxHashSet;

use crate::Module;
use crate::spirv::debug_op;

/// Many instructions can name one long string, so the sum needs a limit of its own.
const MAX_TEXT_BYTES: usize = 64 << 20;
const MAX_FILES: usize = 4096;

#[derive(Clone, Debug, PartialEq, Eq, Hash)]
#[non_exhaustive]
pub struct SourceFile {
    /// As the compiler recorded it: text, never a path to open.
    pub name: String,
    /// In its own encoding, with its own line ends.
    pub text: Vec<u8>,
}

impl Module {
    pub fn source_files(&self) -> Vec<SourceFile> {
        let string = |id: u32| {
            self.definition(id)
                .filter(|it| it.is(Op::String))
                .map(|it| it.bytes_at(0))
        };
        let mut files: Vec<SourceFile> = Vec::new();
        let mut total = 0;
        for instruction in self.instructions() {
            let (new_file, piece) = match (instruction.op, self.debug_info(instruction)) {
                (Some(Op::Source), _) => (Some(instruction.arg(2)), Some(instruction.bytes_at(3))),
                (Some(Op::SourceContinued), _) => (None, Some(instruction.bytes_at(0))),
                (_, Some((debug_op::SOURCE, _))) => {
                    (Some(instruction.arg(2)), string(instruction.arg(3)))
                }
                (_, Some((debug_op::SOURCE_CONTINUED, _))) => (None, string(instruction.arg(2))),
                _ => continue,
            };
            let piece = piece.unwrap_or_default();
            total += piece.len();
            if total > MAX_TEXT_BYTES || files.len() > MAX_FILES {
                // Half a file would make its later lines look as if they did not exist.
                files.pop();
                break;
            }
            match (new_file, files.last_mut()) {
                (Some(id), _) => files.push(SourceFile {
                    name: self.short_string(id).unwrap_or_default(),
                    text: piece,
                }),
                (None, Some(file)) => file.text.extend(piece),
                (None, None) => {}
            }
        }
        let mut seen = FxHashSet::default();
        files
            .iter_mut()
            .for_each(|file| drop(file.text.drain(..preamble_length(&file.text))));
        files.retain(|file| !file.text.is_empty() && seen.insert(file.clone()));
        files
    }
}

/// For SPIR-V 1.0, glslang puts its options and a `#line 1` ahead of the text.
fn preamble_length(text: &[u8]) -> usize {
    let mut length = 0;
    for line in text.split_inclusive(|&byte| byte == b'\n') {
        if line == b"#line 1\n" && length > 0 {
            return length + line.len();
        }
        if !line.starts_with(b"// OpModuleProcessed") {
            break;
        }
        length += line.len();
    }
    0
}
