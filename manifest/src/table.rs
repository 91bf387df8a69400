//! The one table of settings. The parser, the manifest, the docs page and the flags of
//! `crashtrace run` are all made from it.

use std::ffi::OsStr;
use std::path::PathBuf;

use crate::choices::Choice;
use crate::spelling::{number, unquoted, word};
use crate::{
    BindingReports, Breakpoint, CompiledCode, CpuStacks, DebugInfo, Embed, Guard, Log,
    MarkerBackend, Markers, Profile, Settings, Signals, Values,
};

/// One row of the table.
pub struct Setting {
    pub(crate) key: &'static str,
    pub(crate) label: &'static str,
    pub(crate) summary: &'static str,
    pub(crate) kind: Kind,
}

pub(crate) enum Kind {
    Word {
        choices: &'static [Choice],
        get: fn(&Settings) -> String,
        set: fn(&mut Settings, &str) -> Option<()>,
    },
    Milliseconds(fn(&mut Settings) -> &mut u64),
    /// At least 1.
    Count(fn(&mut Settings) -> &mut u32),
    Guard,
    Breakpoint,
    Folder(fn(&mut Settings) -> &mut PathBuf),
    Folders(fn(&mut Settings) -> &mut Vec<PathBuf>),
}

macro_rules! word {
    ($field:ident: $type:ident) => {
        Kind::Word {
            choices: $type::CHOICES,
            get: |settings| settings.$field.to_string(),
            set: |settings, word| $type::from_word(word).map(|value| settings.$field = value),
        }
    };
}

pub static SETTINGS: &[Setting] = &[
    Setting {
        key: "output_dir",
        label: "Output folder",
        summary: "Where dumps go",
        kind: Kind::Folder(|settings| &mut settings.output_dir),
    },
    Setting {
        key: "markers",
        label: "Markers",
        summary: "How closely the GPU's progress is marked",
        kind: word!(markers: Markers),
    },
    Setting {
        key: "marker_backend",
        label: "Marker back end",
        summary: "Forces one kind of marker, where the device has it",
        kind: word!(marker_backend: MarkerBackend),
    },
    Setting {
        key: "watchdog_ms",
        label: "Watchdog",
        summary: "Dump when submitted work shows no progress for this long; the application goes on. 0 is off, for provisional dumps too",
        kind: Kind::Milliseconds(|settings| &mut settings.watchdog_ms),
    },
    Setting {
        key: "signals",
        label: "Signals",
        summary: "Dump on a fatal signal, then pass it on",
        kind: word!(signals: Signals),
    },
    Setting {
        key: "binding_reports",
        label: "Binding reports",
        summary: "Learn addresses from VK_EXT_device_address_binding_report, where the device has it",
        kind: word!(binding_reports: BindingReports),
    },
    Setting {
        key: "shader_db",
        label: "Shader databases",
        summary: "Databases, or plain folders of .spv files, in which to look for debug builds",
        kind: Kind::Folders(|settings| &mut settings.shader_db),
    },
    Setting {
        key: "embed",
        label: "Embedded shaders",
        summary: "What a dump holds of the shaders in flight",
        kind: word!(embed: Embed),
    },
    Setting {
        key: "values",
        label: "Values from memory",
        summary: "What a dump holds of the data that the suspects' shaders read",
        kind: word!(values: Values),
    },
    Setting {
        key: "cpu_stacks",
        label: "CPU stacks",
        summary: "What a dump holds of the application's code that recorded a command or freed a resource",
        kind: word!(cpu_stacks: CpuStacks),
    },
    Setting {
        key: "debug_info",
        label: "Debug-info callbacks",
        summary: "When the SDK's shader debug-info callback fires",
        kind: word!(debug_info: DebugInfo),
    },
    Setting {
        key: "log",
        label: "Log",
        summary: "What the layer prints on standard error",
        kind: word!(log: Log),
    },
    Setting {
        key: "guard",
        label: "Guarded shaders",
        summary: "Which shaders are instrumented; suspects are those of the application's last crashes",
        kind: Kind::Guard,
    },
    Setting {
        key: "guard_loop_limit",
        label: "Guard's loop limit",
        summary: "Iterations after which a guarded nest of loops is noted. It is also left if this is set, or if guard is all or hashes",
        kind: Kind::Count(|settings| &mut settings.guard_loop_limit),
    },
    Setting {
        key: "break",
        label: "Breakpoint",
        summary: "Record an invocation that reaches this line of a shader, and write a dump; the application goes on",
        kind: Kind::Breakpoint,
    },
    Setting {
        key: "profile",
        label: "Profile",
        summary: "What is timed on the GPU",
        kind: word!(profile: Profile),
    },
    Setting {
        key: "compiled_code",
        label: "Compiled code",
        summary: "For which pipelines the driver's statistics and compiled code are kept, for a dump or a profile",
        kind: word!(compiled_code: CompiledCode),
    },
];

pub(crate) fn variable_of(key: &str) -> String {
    format!("CRASHTRACE_{}", key.to_ascii_uppercase())
}

impl Setting {
    pub fn key(&self) -> &'static str {
        self.key
    }

    pub fn summary(&self) -> &'static str {
        self.summary
    }

    /// The name of its environment variable.
    pub fn variable(&self) -> String {
        variable_of(self.key)
    }

    /// What it accepts, in words.
    pub fn accepts(&self) -> String {
        match self.kind {
            Kind::Word { choices, .. } => {
                let words: Vec<_> = choices.iter().map(|choice| choice.word).collect();
                words.join(", ")
            }
            Kind::Milliseconds(_) => "a whole number of milliseconds".into(),
            Kind::Count(_) => format!("a whole number from 1 to {}", u32::MAX),
            Kind::Guard => Guard::ACCEPTS.into(),
            Kind::Breakpoint => Breakpoint::ACCEPTS.into(),
            Kind::Folder(_) => "a folder".into(),
            Kind::Folders(_) => "a list of folders".into(),
        }
    }

    pub fn is_valid(&self, value: &OsStr) -> bool {
        self.apply(&mut Settings::default(), value).is_some()
    }

    /// Its value, as the user would spell it.
    pub fn value_in(&self, settings: &Settings) -> String {
        let mut settings = settings.clone();
        let shown = |folder: &PathBuf| folder.display().to_string();
        match self.kind {
            Kind::Word { get, .. } => get(&settings),
            Kind::Milliseconds(field) => field(&mut settings).to_string(),
            Kind::Count(field) => field(&mut settings).to_string(),
            Kind::Guard => settings.guard.to_string(),
            Kind::Breakpoint => settings
                .breakpoint
                .map_or_else(String::new, |it| it.to_string()),
            Kind::Folder(field) => shown(field(&mut settings)),
            Kind::Folders(field) => {
                Vec::from_iter(field(&mut settings).iter().map(shown)).join(", ")
            }
        }
    }

    /// Empty for a folder, whose default depends on the machine.
    pub(crate) fn default_text(&self) -> String {
        match self.kind {
            Kind::Folder(_) => String::new(),
            _ => self.value_in(&Settings::default()),
        }
    }

    /// `None`, with `settings` unchanged, for a bad value.
    pub(crate) fn apply(&self, settings: &mut Settings, value: &OsStr) -> Option<()> {
        match self.kind {
            Kind::Word { set, choices, .. } => {
                let word = word(value)?;
                set(settings, &word)
                    .or_else(|| set(settings, &switch(&word, choices, self.default_text())?))?
            }
            Kind::Guard => settings.guard = Guard::parse(&word(value)?)?,
            Kind::Breakpoint => settings.breakpoint = Some(Breakpoint::parse(value.to_str()?)?),
            Kind::Count(field) => *field(settings) = number(value).filter(|count| *count > 0)?,
            Kind::Milliseconds(field) => *field(settings) = number(value)?,
            Kind::Folder(field) => *field(settings) = folder(value.into()),
            Kind::Folders(field) => *field(settings) = folders(value),
        }
        Some(())
    }
}

/// What `on` or `off` means to a setting that can be turned off but lacks that very word.
fn switch(word: &str, choices: &[Choice], default: String) -> Option<String> {
    let mut words = choices.iter().map(|choice| choice.word);
    let off = words.find(|word| ["off", "none"].contains(word))?;
    match word {
        "off" => Some(off.into()),
        "on" => (default != off).then_some(default),
        _ => None,
    }
}

/// Made absolute now, because the application may change its working folder before it crashes.
fn folder(path: PathBuf) -> PathBuf {
    let path = match (path.strip_prefix("~"), std::env::home_dir()) {
        (Ok(rest), Some(home)) => home.join(rest),
        _ => path,
    };
    std::path::absolute(&path).unwrap_or(path)
}

/// Splits at commas and as `PATH` is split, except where that would cut a folder that exists.
fn folders(list: &OsStr) -> Vec<PathBuf> {
    let whole = folder(list.into());
    if whole.is_dir() {
        return vec![whole];
    }
    let mut found = Vec::new();
    for part in std::env::split_paths(list) {
        match part.to_str() {
            Some(text) if !part.is_dir() => {
                let names = text.split(',').map(str::trim).map(unquoted);
                found.extend(names.filter(|name| !name.is_empty()).map(PathBuf::from));
            }
            _ => found.push(part),
        }
    }
    found.into_iter().map(folder).collect()
}
