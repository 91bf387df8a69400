//! The shaders that a dump holds, and its report.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use crashtrace_dump::{Detail, Dump, Shader, ShaderCode, Snapshot};
use crashtrace_manifest::{Embed, Settings};
use crashtrace_shaderdb::{Module, ShaderHash};

use super::step;
use crate::objects::shaders::STORE;
use crate::{health, log};

const ANALYSIS_LIMIT: Duration = Duration::from_secs(5);
const DATABASE_LIMIT: Duration = Duration::from_secs(1);

/// The code of the shaders in flight, as the driver was given it, by hash.
#[derive(Clone)]
pub struct InFlight(pub Arc<BTreeMap<String, Vec<u8>>>);

impl InFlight {
    /// Also lists them in the snapshot.
    pub fn find(dump: &mut Dump) -> Self {
        let shared = Arc::new(std::mem::take(&mut dump.snapshot));
        let for_analysis = Arc::clone(&shared);
        let hashes = step(ANALYSIS_LIMIT, move || {
            assert!(!health::is_planted("analysis"), "planted panic");
            crashtrace_analysis::shaders_in_flight(&for_analysis)
        });
        let snapshot = &mut dump.snapshot;
        *snapshot = Arc::unwrap_or_clone(shared);
        let hashes = hashes.unwrap_or_else(|| {
            snapshot.gaps.push("the analysis failed at the crash, so the dump holds the shaders of all pending work".into());
            all_pending(snapshot)
        });
        let mut codes = BTreeMap::new();
        for hash in hashes {
            let mut shader = Shader {
                hash,
                ..Shader::default()
            };
            match shader
                .hash
                .parse::<ShaderHash>()
                .map(|hash| STORE.get(hash))
            {
                Ok(Ok(code)) => {
                    let identity = health::contain(|| {
                        Module::parse(&code).ok().map(|module| module.identity())
                    })
                    .flatten();
                    if let Some(identity) = identity {
                        shader.structural_hash =
                            identity.structural_hash.map(|hash| hash.to_string());
                        shader.build_id = identity.build_id;
                    }
                    codes.insert(shader.hash.clone(), code);
                }
                Ok(Err(error)) => shader.unavailable = Some(error.to_string()),
                Err(error) => shader.unavailable = Some(error.to_string()),
            }
            snapshot.shaders.push(shader);
        }
        Self(Arc::new(codes))
    }

    pub fn embed(&self, settings: &Settings, dump: &mut Dump) {
        if settings.embed != Embed::Full {
            withhold_shader_names(&mut dump.snapshot);
        }
        for (hash, code) in self.0.iter() {
            let embedded = match settings.embed {
                Embed::Full => Some(code.clone()),
                Embed::Stripped => {
                    health::contain(|| crashtrace_shaderdb::strip(code).ok()).flatten()
                }
                _ => continue,
            };
            match embedded {
                Some(code) => _ = dump.shaders.insert(hash.clone(), code),
                None => dump.snapshot.gaps.push(format!(
                    "shader {hash} is left out: it is not SPIR-V that can be stripped"
                )),
            }
        }
    }
}

/// Applications name their shader modules and shader objects after the source file.
fn withhold_shader_names(snapshot: &mut Snapshot) {
    for object in &mut snapshot.objects {
        match &mut object.detail {
            Detail::Pipeline { shaders } => {
                shaders.iter_mut().for_each(|shader| shader.name = None)
            }
            Detail::ShaderObject { .. } => object.name = None,
            _ => {}
        }
    }
}

fn all_pending(snapshot: &Snapshot) -> Vec<String> {
    let uses = snapshot
        .objects
        .iter()
        .flat_map(|object| match &object.detail {
            Detail::Pipeline { shaders } => shaders.as_slice(),
            Detail::ShaderObject { shader } => std::slice::from_ref(shader),
            _ => &[],
        });
    let hashes = uses.filter_map(|used| {
        if let ShaderCode::Spirv { hash } = &used.code {
            Some(hash.clone())
        } else {
            None
        }
    });
    hashes.collect::<BTreeSet<_>>().into_iter().collect()
}

/// `None` if the analysis fails or takes too long; `crashtrace report` can still read the snapshot.
pub fn report(settings: &Settings, dump: &Arc<Dump>) -> Option<serde_json::Value> {
    // A database would bring source text and paths into the file.
    let databases = if settings.embed == Embed::Full {
        settings.shader_db.clone()
    } else {
        Vec::new()
    };
    let dump = Arc::clone(dump);
    let report = step(ANALYSIS_LIMIT, move || {
        assert!(!health::is_planted("analysis"), "planted panic");
        let options = crashtrace_analysis::Options {
            shader_dbs: databases,
            database_time_limit: Some(DATABASE_LIMIT),
            ..Default::default()
        };
        serde_json::to_value(crashtrace_analysis::analyze(&dump, &options)).ok()
    });
    if report.is_none() {
        log::warn("the analysis failed or ran out of time; the dump holds all that was observed");
    }
    report.flatten()
}
