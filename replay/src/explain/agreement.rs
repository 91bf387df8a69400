//! Whether the GPU computed what the code says.

use crashtrace_shaderdb::Site;
use crashtrace_shaderdb::reader::opcode_name;
use rspirv::spirv::Op;
use serde::{Deserialize, Serialize};
use serde_json::Value as Json;

use super::{Names, values};
use crate::machine::{Ending, Mismatch, NodeKind, Replay, Trust};

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Serialize, Deserialize)]
#[cfg_attr(feature = "schema", derive(schemars::JsonSchema))]
#[serde(rename_all = "snake_case")]
pub enum Agreement {
    /// The replay came to the finding, and has every integer that the GPU told.
    Agrees,
    /// It came there too, and exactly defined arithmetic gave the GPU another result.
    Differs,
    /// It did not come there, or a value differs that a correct GPU may have otherwise.
    #[default]
    Incomplete,
}

#[derive(Clone, Debug, PartialEq)]
pub struct Difference {
    /// The instruction that computed the value, and its opcode.
    pub site: Site,
    pub instruction: String,
    pub name: Option<String>,
    /// It is what a branch went by.
    pub is_condition: bool,
    pub replay: Json,
    pub gpu: Json,
}

impl Replay<'_> {
    /// Only a replay that came to the finding shows that it read the log as it was meant.
    pub fn agreement(&self) -> Agreement {
        match (self.ending, &self.mismatch, &self.excused) {
            (Ending::Reached, Some(_), _) => Agreement::Differs,
            (Ending::Reached, None, None) => Agreement::Agrees,
            _ => Agreement::Incomplete,
        }
    }

    /// The earliest value that is known to be wrong, if the agreement is `Differs`.
    pub fn difference(&self, names: &Names) -> Option<Difference> {
        let mismatch = self.mismatch.filter(|_| self.ending == Ending::Reached)?;
        self.described(names, &mismatch)
    }

    /// A value that differs, or cannot be compared, with why that shows nothing.
    pub fn excused_difference(&self, names: &Names) -> Option<(Difference, &'static str)> {
        let mismatch = self.excused.filter(|_| self.ending == Ending::Reached)?;
        let reason = match mismatch.own.trust {
            Trust::Unknown => "the log does not have what it comes from",
            Trust::Undefined => "SPIR-V leaves it undefined",
            Trust::Loose => "a GPU is free to compute it otherwise",
            Trust::Exact => {
                "memory may have changed under the shader, or it did something undefined before"
            }
        };
        Some((self.described(names, &mismatch)?, reason))
    }

    fn described(&self, names: &Names, mismatch: &Mismatch) -> Option<Difference> {
        let (made, seen) = (
            self.code.statements.get(mismatch.computed_by)?,
            self.code.statements.get(mismatch.seen_at)?,
        );
        let variable = match self.nodes[mismatch.own.node as usize].kind {
            NodeKind::Stored(place, scalar) | NodeKind::Read(place, scalar) => {
                names.of_place(self, place, Some(scalar))
            }
            NodeKind::Unset(place) => names.of_place(self, place, None),
            _ => None,
        };
        let made = if made.site.is_some() { made } else { seen };
        Some(Difference {
            site: made.site?,
            instruction: format!("Op{}", opcode_name(made.inst.opcode.into())),
            name: variable.or_else(|| names.of_value(made.result())),
            is_condition: matches!(seen.op(), Op::BranchConditional | Op::Switch),
            replay: values::of_cell(&mismatch.own),
            gpu: values::of_cell(&mismatch.gpu),
        })
    }
}
