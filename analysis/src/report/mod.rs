//! The report, as `report.json` holds it.

use serde::{Deserialize, Serialize};

/// How well a finding is supported, the strongest first.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
#[serde(rename_all = "snake_case")]
pub enum Certainty {
    Observed,
    Inferred,
    #[default]
    Possible,
}
