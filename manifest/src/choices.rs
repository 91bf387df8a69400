//! The settings that take one of a few words.

use std::fmt;

/// One word that a setting accepts.
pub(crate) struct Choice {
    pub word: &'static str,
    pub meaning: &'static str,
}

/// Declares an enum, its default, and the word and the meaning of each variant.
macro_rules! choices {
    ($name:ident = $default:ident { $($variant:ident $word:literal $meaning:literal,)+ }) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
        pub enum $name {
            $(#[doc = $meaning] $variant,)+
        }

        impl $name {
            pub(crate) const CHOICES: &[Choice] =
                &[$(Choice { word: $word, meaning: $meaning },)+];

            pub(crate) fn from_word(word: &str) -> Option<Self> {
                match word {
                    $($word => Some(Self::$variant),)+
                    _ => None,
                }
            }
        }

        impl Default for $name {
            fn default() -> Self {
                Self::$default
            }
        }

        impl fmt::Display for $name {
            fn fmt(&self, formatter: &mut fmt::Formatter<'_>) -> fmt::Result {
                formatter.pad(match self {
                    $(Self::$variant => $word,)+
                })
            }
        }
    };
}

choices!(Markers = Auto {
    Auto "auto" "Markers ride on the application's own barriers. No barrier is added.",
    Exact "exact" "Marks the completion of every action. With no vendor markers, a render pass is the unit.",
    Sync "sync" "As `exact`, and each action and each submit finishes before the next. It never blocks on a submit whose waits are not yet satisfied. Inside a render pass it equals `exact`.",
    Off "off" "No markers: every command of an unfinished submission is a suspect.",
});

choices!(MarkerBackend = Auto {
    Auto "auto" "The best that the device and the queue have.",
    Amd "amd" "`VK_AMD_buffer_marker`, which NVIDIA's driver has too.",
    Nv "nv" "`VK_NV_device_diagnostic_checkpoints`, which can be read only after a loss.",
    Portable "portable" "Buffer fills behind barriers, on any driver.",
});

choices!(Signals = Auto {
    Auto "auto" "On for CPU drivers only, where a shader's bad access is a signal.",
    On "on" "On for every driver.",
    Off "off" "No signal handler is installed.",
});

choices!(BindingReports = Auto {
    Auto "auto" "On where the application has enabled `VK_EXT_debug_utils`, which they need.",
    On "on" "The layer enables that extension itself. The loader then shows its functions to the application too.",
    Off "off" "Addresses come from the application's own calls alone, so images have none.",
});

choices!(Embed = Full {
    Full "full" "Their SPIR-V as the driver got it, and the source that the report shows.",
    Stripped "stripped" "Their SPIR-V without debug info. No source text, path or shader name is in the file; other debug names and labels are.",
    None "none" "As `stripped`, with only their hashes and no code.",
});

choices!(Values = Needed {
    Needed "needed" "The words of mapped memory that the suspects' addresses, indices and loops depend on, 4 KiB at most, the values that a guard captured, and the log of what its invocation read.",
    None "none" "None of these. Push constants and the arguments of commands, indirect ones too, stay.",
});

choices!(CpuStacks = Auto {
    Auto "auto" "The caller of each action, the stack of each free, and whole stacks for an earlier crash's suspects.",
    All "all" "The whole stack of each action, creation and free.",
    Off "off" "None.",
});

choices!(DebugInfo = Deferred {
    Deferred "deferred" "At a dump, once for each shader in flight and for no other.",
    Immediate "immediate" "For every shader as it is created, on the creating thread.",
});

choices!(Log = Warn {
    Off "off" "Nothing.",
    Warn "warn" "Dumps and problems. A healthy run prints nothing.",
    Info "info" "Also what the layer chose for each device.",
    Debug "debug" "Also details for finding a fault in the layer.",
});

choices!(Profile = Off {
    Off "off" "No timestamp is written.",
    Passes "passes" "Times each submission, label region and render pass, and each run of actions with one pipeline. A dump then shows its suspects' earlier durations.",
    Actions "actions" "As `passes`, with each draw, dispatch and copy timed by itself.",
});

choices!(CompiledCode = Auto {
    Auto "auto" "Statistics while profiling. Statistics and code for guarded pipelines, and so on a second strike.",
    On "on" "Statistics and code for every pipeline. The driver may compile anew what it had cached.",
    Off "off" "The driver is not asked.",
});
