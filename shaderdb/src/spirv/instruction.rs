//! A view of one instruction. No accessor can fail: a missing operand reads as 0, which is no id.

use rspirv::spirv::Op;

#[derive(Clone, Copy)]
pub struct Instruction<'a> {
    /// Position among all instructions of the module.
    pub index: usize,
    pub opcode: u16,
    /// `None` for an opcode newer than the grammar.
    pub op: Option<Op>,
    /// It has no effect on what the shader computes.
    pub is_debug: bool,
    pub result_type: Option<u32>,
    pub result: Option<u32>,
    /// Every word, the one with length and opcode included.
    pub words: &'a [u32],
    /// The words after result type and result.
    pub args: &'a [u32],
}

impl<'a> Instruction<'a> {
    pub fn is(&self, op: Op) -> bool {
        self.op == Some(op)
    }

    /// Debug builds reorder and add local variables, so their declarations have no site.
    pub fn has_site(&self) -> bool {
        !self.is_debug && !self.is(Op::Variable)
    }

    pub fn is_extended(&self) -> bool {
        self.is(Op::ExtInst) || self.is(Op::ExtInstWithForwardRefsKHR)
    }

    pub fn arg(&self, index: usize) -> u32 {
        self.args.get(index).copied().unwrap_or(0)
    }

    pub fn args_from(&self, index: usize) -> &'a [u32] {
        self.args.get(index..).unwrap_or_default()
    }

    pub fn bytes_at(&self, index: usize) -> Vec<u8> {
        string_bytes(self.args_from(index))
    }

    pub fn string_at(&self, index: usize) -> String {
        String::from_utf8_lossy(&self.bytes_at(index)).into_owned()
    }

    /// As `string_at`, cut to a length that is safe to copy once per use.
    pub fn name_at(&self, index: usize) -> String {
        const MAX_NAME_WORDS: usize = 1024;
        let words = self.args_from(index);
        let bytes = string_bytes(words.get(..MAX_NAME_WORDS).unwrap_or(words));
        String::from_utf8_lossy(&bytes).into_owned()
    }

    pub fn ends_block(&self) -> bool {
        self.op
            .is_some_and(rspirv::grammar::reflect::is_block_terminator)
    }
}

pub(crate) fn string_bytes(words: &[u32]) -> Vec<u8> {
    let bytes = words.iter().flat_map(|word| word.to_le_bytes());
    bytes.take_while(|&byte| byte != 0).collect()
}

/// Appends an instruction, whose operands must fit its 16-bit length.
pub(crate) fn emit(out: &mut Vec<u32>, op: Op, operands: &[u32]) {
    out.push(((operands.len() as u32 + 1) << 16) | op as u32);
    out.extend_from_slice(operands);
}

pub(crate) fn to_bytes(words: &[u32]) -> Vec<u8> {
    let mut bytes = Vec::with_capacity(words.len() * 4);
    for word in words {
        bytes.extend_from_slice(&word.to_le_bytes());
    }
    bytes
}
