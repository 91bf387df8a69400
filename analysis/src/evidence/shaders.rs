//! The suspects' shaders: the best build of each, what its code does, and its source.

use std::borrow::Cow;
use std::cell::OnceCell;
use std::path::PathBuf;
use std::time::Duration;

use crashtrace_dump::{Dump, ShaderCode, ShaderUse};
use crashtrace_shaderdb::{
    Database, Decompiler, EntryAnalysis, EntryPoint, Identity, Module, Site, SourceView, TwinSearch,
};

use crate::model::{
    Certainty, DebugInfo, Excerpt, Frame, Location, ShaderInfo, SourceKind, spelling,
};
use crate::options::Options;
use crate::wording::clipped;

const LINES_OF_ENTRY_POINT: u32 = 24;
const LINES_AROUND: u32 = 2;

/// Where shader code can come from.
pub(crate) struct Sources<'a> {
    dump: &'a Dump,
    options: &'a Options,
    /// Or why one could not be opened.
    databases: Vec<Result<Database, String>>,
}

impl<'a> Sources<'a> {
    pub fn new(dump: &'a Dump, options: &'a Options) -> Self {
        let open = |path: &PathBuf| {
            let database = Database::open(path).map_err(|error| error.to_string())?;
            Ok(database.with_time_limit(options.database_time_limit.unwrap_or(Duration::MAX)))
        };
        let databases = options.shader_dbs.iter().map(open).collect();
        Self {
            dump,
            options,
            databases,
        }
    }

    /// The embedded module, or why there is none.
    fn embedded(&self, hash: &str) -> Result<Module, String> {
        let snapshot = &self.dump.snapshot;
        if let Some(bytes) = self.dump.shaders.get(hash) {
            return Module::parse(bytes)
                .map_err(|error| format!("its SPIR-V cannot be read: {error}"));
        }
        let recorded = snapshot.shaders.iter().find(|it| it.hash == hash);
        Err(match recorded.and_then(|it| it.unavailable.as_ref()) {
            Some(reason) => format!("the layer no longer had its code: {reason}"),
            None if snapshot.settings.embed == "none" => "embed=none kept its code out".into(),
            None => "its code is not there".into(),
        })
    }

    /// The build with the most debug information, where it is from, and whether twins disagree.
    fn best_module(&self, hash: &str, shader: &mut Shader) -> Option<(Module, DebugInfo, bool)> {
        let embedded = self.embedded(hash);
        shader.defect = match &embedded {
            Ok(module) => module.defect(),
            Err(reason) => self.dump.shaders.contains_key(hash).then(|| reason.clone()),
        };
        let lookup = &mut shader.lookup;
        lookup.push(match &embedded {
            Ok(module) if module.has_line_info() => "the dump: SPIR-V with line information".into(),
            Ok(_) if self.dump.snapshot.settings.embed == "stripped" => {
                "the dump: SPIR-V from which embed=stripped removed any line information".into()
            }
            Ok(_) => "the dump: SPIR-V without line information".into(),
            Err(reason) => format!("the dump: {reason}"),
        });
        let embedded = embedded.ok();
        let recorded = self.dump.snapshot.shaders.iter().find(|it| it.hash == hash);
        lookup.extend(
            recorded
                .and_then(|it| it.callback_lookup.as_ref())
                .map(|result| format!("the application's look-up callback: {result}")),
        );
        // The embedded code may have been stripped, so what the layer recorded comes first.
        let identity = hash.parse().ok().map(|hash| Identity {
            hash,
            structural_hash: recorded
                .and_then(|it| it.structural_hash.as_ref()?.parse().ok())
                .or_else(|| embedded.as_ref()?.identity().structural_hash),
            build_id: recorded
                .and_then(|it| it.build_id.clone())
                .or_else(|| embedded.as_ref()?.identity().build_id),
        });
        let twin =
            identity.and_then(|identity| self.twin(hash, identity, embedded.as_ref(), lookup));
        match (embedded, twin) {
            (Some(own), Some((twin, _))) if twin.debug_level() <= own.debug_level() => {
                Some((own, DebugInfo::Embedded, false))
            }
            (_, Some((twin, conflict))) => Some((twin, DebugInfo::Database, conflict)),
            (own, None) => Some((own?, DebugInfo::Embedded, false)),
        }
    }

    fn twin(
        &self,
        hash: &str,
        identity: Identity,
        embedded: Option<&Module>,
        lookup: &mut Vec<String>,
    ) -> Option<(Module, bool)> {
        if embedded.is_some_and(|module| module.debug_advice().is_none()) {
            lookup.push("shader databases: not consulted, as the source is embedded".into());
            return None;
        }
        let mut search = TwinSearch::new(identity);
        if let Some(bytes) = self.dump.debug_shaders.get(hash) {
            search.try_code("the application's look-up callback", bytes);
        }
        for database in self.databases.iter().flatten() {
            search.try_database(database);
        }
        let found = search.finish();
        lookup.extend(found.steps);
        lookup.extend(
            self.databases
                .iter()
                .filter_map(|it| it.as_ref().err().cloned()),
        );
        if self.databases.is_empty() && found.twin.is_none() {
            lookup.push("shader databases: none given (--shader-db, CRASHTRACE_SHADER_DB)".into());
        }
        Some((found.twin?.module, found.conflict.is_some()))
    }

    pub fn load(&self, usage: Cow<'a, ShaderUse>) -> Shader<'a> {
        let mut shader = Shader::unread(usage.clone());
        let ShaderCode::Spirv { hash } = &usage.code else {
            return shader;
        };
        shader.lookup.clear();
        let Some((module, origin, twins_disagree)) = self.best_module(hash, &mut shader) else {
            return shader;
        };
        if !self.dump.shaders.contains_key(hash) {
            shader.defect = module.defect();
        }
        shader.lookup.extend(module.debug_advice());
        let stage = spelling(usage.stage);
        let entry = module.entry_point(&usage.entry_point, Some(&stage));
        match entry.or_else(|| module.entry_point(&usage.entry_point, None)) {
            None => shader
                .lookup
                .push("the module has no entry point of that name".into()),
            Some(entry) => {
                shader.code = Some(Code {
                    analysis: module.analyze(&entry),
                    original: SourceView::from_debug_info(
                        &module,
                        &entry,
                        &self.options.source_roots,
                    ),
                    backstop: OnceCell::new(),
                    decompiler: self.options.decompiler.as_deref(),
                    module,
                    entry,
                    origin,
                    twins_disagree,
                });
            }
        }
        shader
    }
}

/// One entry point of one module, as a suspect uses it.
pub(crate) struct Shader<'a> {
    pub usage: Cow<'a, ShaderUse>,
    pub code: Option<Code<'a>>,
    /// A rule of SPIR-V that it breaks.
    pub defect: Option<String>,
    /// How many lines an excerpt has on each side of a location.
    pub lines_around: u32,
    lookup: Vec<String>,
}

pub(crate) struct Code<'a> {
    pub module: Module,
    pub entry: EntryPoint,
    pub analysis: EntryAnalysis,
    origin: DebugInfo,
    twins_disagree: bool,
    original: Option<SourceView>,
    /// Made on demand, as decompiling starts a process.
    backstop: OnceCell<Backstop>,
    decompiler: Option<&'a dyn Decompiler>,
}

struct Backstop {
    view: SourceView,
    kind: SourceKind,
    note: String,
}

impl Code<'_> {
    fn backstop(&self) -> &Backstop {
        self.backstop.get_or_init(|| {
            let decompile = |it| SourceView::decompiled(&self.module, &self.entry, it);
            let note = match self.decompiler.map(decompile) {
                Some(Ok(view)) => {
                    let note = "decompiler: GLSL made from the SPIR-V".into();
                    return Backstop {
                        view,
                        kind: SourceKind::Decompiled,
                        note,
                    };
                }
                Some(Err(reason)) => format!("decompiler: {reason}"),
                None => "decompiler: not run here; `crashtrace report` runs it".into(),
            };
            let view = SourceView::disassembled(&self.module, &self.entry);
            Backstop {
                view,
                kind: SourceKind::Disassembly,
                note,
            }
        })
    }

    /// The first answer from the original source, then from what stands in for it.
    fn first_view<T>(&self, ask: impl Fn(&SourceView, SourceKind) -> Option<T>) -> Option<T> {
        let original = self
            .original
            .as_ref()
            .and_then(|it| ask(it, SourceKind::Original));
        original.or_else(|| ask(&self.backstop().view, self.backstop().kind))
    }

    /// The best text that has a line for that instruction.
    pub fn view_with(&self, site: Site) -> (&SourceView, SourceKind) {
        match self
            .original
            .as_ref()
            .filter(|it| it.locate(site).is_some())
        {
            Some(view) => (view, SourceKind::Original),
            None => (&self.backstop().view, self.backstop().kind),
        }
    }

    fn start_of_entry_point(&self) -> Option<Excerpt> {
        self.first_view(|view, kind| {
            let start = view.entry_location()?;
            let excerpt = excerpt(view, kind, &start, 1, LINES_OF_ENTRY_POINT);
            (!excerpt.lines.is_empty()).then_some(excerpt)
        })
    }
}

fn excerpt(
    view: &SourceView,
    kind: SourceKind,
    at: &crashtrace_shaderdb::Location,
    before: u32,
    after: u32,
) -> Excerpt {
    let lines = view.excerpt(at, before, after).into_iter();
    Excerpt {
        kind,
        file: at.file.clone(),
        lines: lines
            .map(|(number, text)| (number, clipped(&text)))
            .collect(),
    }
}

impl<'a> Shader<'a> {
    /// One whose code is not looked for.
    pub fn unread(usage: Cow<'a, ShaderUse>) -> Self {
        let reason = match &usage.code {
            ShaderCode::Spirv { .. } => "not looked up: too many shaders are in flight".into(),
            ShaderCode::Identifier { identifier } => {
                format!("no code: the driver was given only the module identifier {identifier}")
            }
            ShaderCode::Binary => "no code: the driver was given a binary, not SPIR-V".into(),
            ShaderCode::Unknown => "no code: the layer did not see this shader's SPIR-V".into(),
        };
        Self {
            usage,
            code: None,
            defect: None,
            lines_around: LINES_AROUND,
            lookup: vec![reason],
        }
    }

    pub fn hash(&self) -> Option<&str> {
        match &self.usage.code {
            ShaderCode::Spirv { hash } => Some(hash),
            _ => None,
        }
    }

    pub fn locate(&self, site: Site, certainty: Certainty) -> Option<Location> {
        self.locate_called(site, &[], certainty)
    }

    /// `calls` led there, innermost first.
    pub fn locate_called(
        &self,
        site: Site,
        calls: &[Site],
        certainty: Certainty,
    ) -> Option<Location> {
        let code = self.code.as_ref()?;
        code.first_view(|view, kind| {
            let at = view.locate_called(site, calls)?;
            let frame = |it: &crashtrace_shaderdb::Frame| Frame {
                function: it.function.clone(),
                file: it.file.clone(),
                line: it.line,
            };
            Some(Location {
                shader: self.hash()?.to_owned(),
                source: excerpt(view, kind, &at, self.lines_around, self.lines_around),
                call_stack: at.call_stack.iter().map(frame).collect(),
                text: at.text.as_deref().map(clipped),
                file: at.file,
                line: at.line,
                column: at.column,
                function: at.function,
                certainty: if code.twins_disagree {
                    Certainty::Possible
                } else {
                    certainty
                },
                invocation: None,
                values: None,
            })
        })
    }

    pub fn info(&self, with_source: bool) -> ShaderInfo {
        let mut info = ShaderInfo {
            hash: self.hash().map(str::to_owned),
            stage: self.usage.stage,
            entry_point: self.usage.entry_point.clone(),
            debug_info: DebugInfo::None,
            lookup: self.lookup.clone(),
            name: self.usage.name.clone(),
            specialization: self.usage.specialization.clone(),
            source: None,
        };
        let Some(code) = &self.code else {
            return info;
        };
        info.source = with_source.then(|| code.start_of_entry_point()).flatten();
        if let Some(view) = &code.original {
            info.lookup.extend_from_slice(view.notes());
            info.debug_info = code.origin;
        }
        if let Some(backstop) = code.backstop.get() {
            info.lookup.push(backstop.note.clone());
            if code.original.is_none() && backstop.kind == SourceKind::Decompiled {
                info.debug_info = DebugInfo::Decompiled;
            }
        }
        info
    }
}
