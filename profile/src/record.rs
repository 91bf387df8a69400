//! What the layer tells the program about one device. Times are nanoseconds, points in time since 1970.

use std::borrow::Cow;

use crashtrace_dump::{CompiledPipeline, ShaderUse};
use serde::{Deserialize, Serialize};

/// Between the names of a path. No label can hold it.
pub const SEPARATOR: char = '\0';

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Record {
    /// The first record.
    Device(Device),
    /// Before the queue's first region, and again when it is renamed.
    Queue {
        queue: u32,
        name: String,
    },
    /// Before the pipeline's first run, and again when it is renamed.
    Pipeline(Pipeline),
    Region {
        queue: u32,
        region: Region,
    },
    /// After the regions that end in it.
    Submission(Submission),
    /// The layer has seen the device's or the process's end, and has written all that it had.
    End,
}

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Device {
    pub application: String,
    pub pid: u32,
    pub name: String,
    pub driver: String,
    pub simulated: bool,
    pub times_each_action: bool,
    /// The GPU's times are on the CPU's clock. Else they are only placed after their submits.
    pub calibrated: bool,
}

/// A pipeline or a shader object.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Pipeline {
    pub id: u64,
    pub name: Option<String>,
    pub shaders: Vec<Shader>,
    /// Left out when only the name has changed.
    pub compiled: Option<CompiledPipeline>,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Shader {
    pub stage: crashtrace_dump::ShaderStage,
    pub hash: Option<String>,
    pub name: Option<String>,
}

impl From<&ShaderUse> for Shader {
    fn from(shader: &ShaderUse) -> Self {
        Self {
            stage: shader.stage,
            hash: match &shader.code {
                crashtrace_dump::ShaderCode::Spirv { hash } => Some(hash.clone()),
                _ => None,
            },
            name: shader.name.clone(),
        }
    }
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Region {
    pub kind: Kind,
    /// The labels around it, outermost first. That of a label or a pass ends with its own name.
    pub path: String,
    pub time: Time,
    /// It ends inside a region that began inside it.
    pub crosses: bool,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub enum Kind {
    Label,
    QueueLabel,
    Pass,
    Run(Run),
}

/// Actions with one pipeline, and no barrier, label or pass boundary between them.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Run {
    pub pipeline: Option<u64>,
    /// The first of them.
    pub command: Cow<'static, str>,
    pub actions: u32,
}

/// Or why it could not be timed.
pub type Time = Result<Span, Cow<'static, str>>;

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize)]
pub struct Span {
    pub begin: u64,
    pub end: u64,
    /// Without the time between batches, in which the queue was idle or waiting.
    pub busy: u64,
}

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Submission {
    pub queue: u32,
    /// Presents before it.
    pub frame: u64,
    pub thread: u64,
    /// When the call to the driver began and returned.
    pub call: (u64, u64),
    pub time: Time,
}
