//! The few rules of validity that hold whatever the device and its features.

use rspirv::spirv::Op;

use super::Module;
use super::operands::ids;

impl Module {
    /// The first breach of the rules on ids and blocks. `None` does not make the module valid:
    /// types, layouts and capabilities are not checked.
    pub fn defect(&self) -> Option<String> {
        // An unknown instruction may define any id, or end a block.
        if self.instructions().any(|it| it.op.is_none()) {
            return None;
        }
        let bound = self.words.get(3).copied().unwrap_or(0);
        let mut open_block = None;
        for instruction in self.instructions() {
            if let Some(id) = instruction.result.filter(|id| *id >= bound) {
                return Some(format!(
                    "id %{id} is not below the header's bound of {bound}"
                ));
            }
            let mut used = ids(self, instruction)
                .into_iter()
                .chain(instruction.result_type);
            if let Some(id) = used.find(|id| self.definition(*id).is_none()) {
                return Some(format!("id %{id} is used but never defined"));
            }
            if instruction.is(Op::Label) || instruction.is(Op::FunctionEnd) {
                if let Some(label) = open_block {
                    return Some(format!("block %{label} ends with no branch or return"));
                }
                open_block = instruction.result;
            } else if instruction.ends_block() {
                open_block = None;
            }
        }
        None
    }
}
