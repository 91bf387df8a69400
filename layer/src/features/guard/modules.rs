//! Instrumenting the shaders that the plan wants, and what came of each.

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::ffi::c_void;
use std::sync::Arc;

use ash::vk;
use ash::vk::PipelineRobustnessBufferBehaviorEXT as Behaviour;
use crashtrace_dump::{
    ShaderStage, UnguardedShader, {self as dump},
};
use crashtrace_guard::{Checks, Options, Refusal, logs};
use crashtrace_manifest::Settings;
use crashtrace_shaderdb::{Module, ShaderHash};

use super::rewrites::Rewrites;
use super::strikes::compiling::Compiling;
use super::{Guard, strikes, tables};
use crate::track::{STORE, TrackedDevice};
use crate::vk::{Device, LOCK_LIMIT, chain, health, log};

const MAX_LISTED: usize = 32;
const LACKS_THE_LINE: &str = "it has no code at the line of the break setting";

#[derive(Default)]
pub struct Modules {
    /// A module that several pipelines use in the same way has one tag, and so one first finding.
    tags: HashMap<(ShaderHash, Options), u32>,
    checks: HashMap<u32, (ShaderHash, Arc<Checks>)>,
    rewrites: Rewrites,
    /// How many pipelines have been made with each tag.
    uses: HashMap<u32, u32>,
    guarded: BTreeSet<ShaderHash>,
    unguarded: BTreeMap<ShaderHash, String>,
    met_any: bool,
}

/// One use of a shader.
pub struct Source<'a> {
    pub hash: ShaderHash,
    /// `None` if it is in the store.
    pub code: Option<&'a [u8]>,
    pub entry_point: String,
    pub stage: vk::ShaderStageFlags,
    /// Those of the stage and of the pipeline, which may say how robust it is.
    pub chains: [*const c_void; 2],
}

#[derive(Clone)]
pub struct Guarded {
    pub hash: ShaderHash,
    pub tag: u32,
    pub code: Arc<[u32]>,
}

impl Modules {
    /// Gives the new count.
    pub fn count_use(&mut self, tag: u32) -> u32 {
        let uses = self.uses.entry(tag).or_default();
        *uses = uses.saturating_add(1);
        *uses
    }

    pub fn checks(&self, tag: u32) -> Option<Arc<Checks>> {
        self.checks.get(&tag).map(|it| Arc::clone(&it.1))
    }

    pub fn hash(&self, tag: u32) -> Option<ShaderHash> {
        self.checks.get(&tag).map(|it| it.0)
    }
}

impl Guard {
    pub(super) fn wants(&self, device: &Device, hash: &ShaderHash) -> bool {
        let is_first = !std::mem::replace(&mut self.modules.lock().met_any, true);
        if let Some(note) = self.plan.note.as_ref().filter(|_| is_first) {
            strikes::begin_run(note);
        }
        device.capabilities.rewrites(&hash.to_string())
    }

    /// `None` if the shader is to run as it is.
    ///
    /// # Safety
    /// The source's chains are valid.
    pub(super) unsafe fn instrument(
        &self,
        device: &TrackedDevice,
        source: &Source,
        has_context: bool,
    ) -> Option<Guarded> {
        if self.latch.has_failed() {
            self.refuse(
                source.hash,
                "guards are off after an internal error, which was logged".into(),
            );
            return None;
        }
        // SAFETY: the source's chains are valid, as `instrument` requires.
        let attempt = self.contain(device, || unsafe {
            self.try_instrument(device, source, has_context)
        });
        let outcome = attempt.unwrap_or_else(|| Err("an internal error, which was logged".into()));
        outcome.map_err(|why| self.refuse(source.hash, why)).ok()
    }

    unsafe fn try_instrument(
        &self,
        device: &TrackedDevice,
        source: &Source,
        has_context: bool,
    ) -> Result<Guarded, String> {
        assert!(!health::is_planted("guard"), "planted panic");
        // SAFETY: the source's chains are valid, as `instrument` requires.
        let mut options = unsafe { self.options(device, source, has_context) }?;
        let rewrite = {
            let mut modules = self.modules.lock();
            let fresh = modules.tags.len() as u32 + 1;
            options.tag = *(modules.tags.entry((source.hash, options.clone()))).or_insert(fresh);
            modules.rewrites.of(options.tag)
        };
        Ok(Guarded {
            hash: source.hash,
            tag: options.tag,
            code: rewrite
                .get_or_init(|| {
                    self.rewrite_code(&device.instance.settings, source, options.clone())
                })
                .clone()?,
        })
    }

    fn rewrite_code(
        &self,
        settings: &Settings,
        source: &Source,
        mut options: Options,
    ) -> Result<Arc<[u32]>, String> {
        log::debug(format_args!("rewriting shader {}", source.hash));
        let module = match source.code {
            Some(code) => Module::parse(code),
            None => Module::parse(&STORE.get(source.hash).map_err(|error| error.to_string())?),
        };
        let module = module.map_err(|error| error.to_string())?;
        options.breaks = self.breaks.sites(settings, &module);
        match settings
            .breakpoint
            .as_ref()
            .filter(|_| !options.breaks.is_empty())
        {
            // Only whoever asked for this pays for it.
            Some(at) if at.invocation.is_none() => {
                (options.short_log, options.chosen) = (logs::LONGEST_SHORT, None);
            }
            Some(at) => options.chosen = at.invocation,
            None if self.plan.guards(&source.hash.to_string()) => {}
            None => return Err(LACKS_THE_LINE.into()),
        }
        let result = crashtrace_guard::instrument(&module, &options)
            .map_err(|refusal: Refusal| refusal.to_string())?;
        let mut modules = self.modules.lock();
        (modules.checks).insert(options.tag, (source.hash, Arc::new(result.checks)));
        modules.rewrites.note_made(options.tag, &result.code);
        if modules.guarded.insert(source.hash) {
            self.announce(source.hash, modules.guarded.len());
        }
        Ok(result.code.into())
    }

    unsafe fn options(
        &self,
        device: &TrackedDevice,
        source: &Source,
        has_context: bool,
    ) -> Result<Options, String> {
        use ShaderStage::*;
        let shared = self.shared().ok_or("the layer has no memory for guards")?;
        let (features, description) = (self.shader_features, &device.hardware.description);
        let stage = ShaderStage::from_bit(source.stage.as_raw());
        match stage {
            Vertex | TessellationControl | TessellationEvaluation | Geometry
                if !features.vertex_stores =>
            {
                return Err("the device lacks vertexPipelineStoresAndAtomics".into());
            }
            Fragment if !features.fragment_stores => {
                return Err("the device lacks fragmentStoresAndAtomics".into());
            }
            _ => {}
        }
        let robustness = (source.chains.iter())
            // SAFETY: the source's chains are valid, as `instrument` requires.
            .find_map(|first| unsafe { chain::find::<vk::PipelineRobustnessCreateInfoEXT>(*first) })
            .copied()
            .unwrap_or_default();
        let is_robust = |behaviour| match behaviour {
            Behaviour::DEVICE_DEFAULT => features.robust_buffers,
            _ => behaviour != Behaviour::DISABLED,
        };
        let mut options = Options::new(&source.entry_point, stage, shared.root.address(), 0);
        options.context_set = has_context.then_some(shared.context.index);
        options.loop_limit = device.instance.settings.guard_loop_limit;
        options.leave_loops = device.instance.settings.leaves_loops();
        options.robust_uniform_buffers = is_robust(robustness.uniform_buffers);
        options.robust_storage_buffers = is_robust(robustness.storage_buffers);
        options.int64 = features.int64;
        options.null_descriptors = features.null_descriptors;
        options.runs_untaken_branches = description.is_cpu;
        options.for_swiftshader = description.vendor_id == tables::SWIFTSHADER;
        options.avoid_loops = tables::avoids_loops(device);
        options.logs = shared.logs.as_ref().map(|it| it.address());
        let chosen = self.plan.chosen.get(&source.hash.to_string());
        options.chosen = chosen
            .filter(|_| options.logs.is_some())
            .map(|it| it.invocation);
        Ok(options)
    }

    fn announce(&self, hash: ShaderHash, so_far: usize) {
        log::info(format_args!("guarding shader {hash}"));
        if let Some(note) = self.plan.note.as_ref().filter(|_| so_far == 1) {
            log::warn(format_args!(
                "guarding the shaders of an earlier crash ({} noted in {}); guard=off stops this",
                self.plan.prefixes.len(),
                note.display()
            ));
        }
    }

    pub(super) fn refuse(&self, hash: ShaderHash, why: String) {
        log::info(format_args!("shader {hash} runs unguarded: {why}"));
        self.modules.lock().unguarded.insert(hash, why);
    }

    /// Keep the result while the driver has these shaders in hand.
    pub(super) fn compiling(&self, hashes: Vec<ShaderHash>) -> Option<Compiling> {
        let note = self.plan.note.as_ref().filter(|_| !hashes.is_empty())?;
        Some(Compiling::begin(note, hashes))
    }

    pub(super) fn end_run(&self) {
        if let Some(note) = self
            .plan
            .note
            .as_ref()
            .filter(|_| self.modules.lock().met_any)
        {
            strikes::end_run(note);
        }
    }

    pub(super) fn describe_modules(&self, in_flight: &[String], record: &mut dump::Guard) {
        let Some(modules) = self.modules.try_lock_for(LOCK_LIMIT) else {
            return;
        };
        record.instrumented = modules.checks.len() as u32;
        let guarded = modules.guarded.iter().map(ShaderHash::to_string);
        record.guarded = guarded.filter(|hash| in_flight.contains(hash)).collect();
        let blind = (modules.tags.keys()).filter(|(_, options)| options.context_set.is_none());
        let blind: BTreeSet<String> = blind.map(|(hash, _)| hash.to_string()).collect();
        record.without_slots = (record
            .guarded
            .iter()
            .filter(|it| blind.contains(*it))
            .cloned())
        .collect();
        let nothing_to_check = Refusal::NothingToCheck.to_string();
        let unguarded = |(hash, reason): (&ShaderHash, &String)| UnguardedShader {
            hash: hash.to_string(),
            reason: reason.clone(),
        };
        let (first, others): (Vec<_>, Vec<_>) = (modules.unguarded.iter().map(unguarded))
            .partition(|shader| in_flight.contains(&shader.hash));
        let others = others
            .into_iter()
            .filter(|it| it.reason != nothing_to_check && it.reason != LACKS_THE_LINE);
        record.unguarded = first.into_iter().chain(others.take(MAX_LISTED)).collect();
    }
}
