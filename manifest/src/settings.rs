//! The settings in force, and the order of precedence.

use std::ffi::OsString;
use std::path::PathBuf;

use crate::file::SettingsFile;
use crate::sources::read_settings_file;
use crate::spelling::unquoted_value;
use crate::table::variable_of;
use crate::{
    BindingReports, Breakpoint, CompiledCode, CpuStacks, DebugInfo, Embed, Guard, Log,
    MarkerBackend, Markers, Profile, SETTINGS, Signals, Values,
};

#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Settings {
    pub output_dir: PathBuf,
    pub markers: Markers,
    pub marker_backend: MarkerBackend,
    /// 0 is off.
    pub watchdog_ms: u64,
    pub signals: Signals,
    pub binding_reports: BindingReports,
    pub shader_db: Vec<PathBuf>,
    pub embed: Embed,
    pub values: Values,
    pub cpu_stacks: CpuStacks,
    pub debug_info: DebugInfo,
    pub log: Log,
    pub guard: Guard,
    /// At least 1.
    pub guard_loop_limit: u32,
    /// The user has chosen that limit.
    loop_limit_is_set: bool,
    pub breakpoint: Option<Breakpoint>,
    pub profile: Profile,
    pub compiled_code: CompiledCode,
}

impl Default for Settings {
    fn default() -> Self {
        Self {
            output_dir: crate::folders::state()
                .map_or_else(std::env::temp_dir, |dir| dir.join("crashtrace")),
            markers: Markers::default(),
            marker_backend: MarkerBackend::default(),
            watchdog_ms: 10_000,
            signals: Signals::default(),
            binding_reports: BindingReports::default(),
            shader_db: Vec::new(),
            embed: Embed::default(),
            values: Values::default(),
            cpu_stacks: CpuStacks::default(),
            debug_info: DebugInfo::default(),
            log: Log::default(),
            guard: Guard::default(),
            guard_loop_limit: 1_000_000,
            loop_limit_is_set: false,
            breakpoint: None,
            profile: Profile::default(),
            compiled_code: CompiledCode::default(),
        }
    }
}

const FROM_FILE: &str = "vk_layer_settings.txt";

impl Settings {
    /// Whether a guard leaves a loop at its limit. That changes what a valid shader computes, so
    /// it is only for users who asked for it.
    pub fn leaves_loops(&self) -> bool {
        self.loop_limit_is_set || matches!(self.guard, Guard::All | Guard::Hashes(_))
    }

    /// Reads the environment, then `vk_layer_settings.txt`, then `api`: the keys and values of
    /// `VK_EXT_layer_settings`, with booleans as `true` and `false` and lists joined by commas.
    /// Also returns warnings of one line each.
    pub fn load(api: &[(String, String)]) -> (Self, Vec<String>) {
        Self::resolve(&|name| std::env::var_os(name), &read_settings_file(), api)
    }

    pub(crate) fn resolve(
        environment: &dyn Fn(&str) -> Option<OsString>,
        file: &SettingsFile,
        api: &[(String, String)],
    ) -> (Self, Vec<String>) {
        // An empty value counts as none: Vulkan Configurator writes one for an unset folder.
        let look_up = |key: &str| {
            let variable = variable_of(key);
            let from_api = api.iter().find(|(name, _)| name == key);
            [
                (environment(&variable), variable.as_str()),
                (file.get(key).map(Into::into), FROM_FILE),
                (
                    from_api.map(|pair| (&pair.1).into()),
                    "VK_EXT_layer_settings",
                ),
            ]
            .into_iter()
            .filter_map(|(value, source)| Some((unquoted_value(value?), source.to_owned())))
            .find(|(value, _)| !value.is_empty())
        };

        let mut settings = Self::default();
        let mut warnings = file.warnings.clone();
        for setting in SETTINGS {
            let Some((value, source)) = look_up(setting.key) else {
                continue;
            };
            if setting.apply(&mut settings, &value).is_none() {
                // A typing error must not disclose what the user meant to withhold.
                match setting.key {
                    "embed" => settings.embed = Embed::None,
                    "values" => settings.values = Values::None,
                    _ => {}
                }
                warnings.push(format!(
                    "bad value {value:?} for {} (from {source}): expected {}; using {}",
                    setting.key,
                    setting.accepts(),
                    Some(setting.value_in(&settings))
                        .filter(|it| !it.is_empty())
                        .unwrap_or("none".into()),
                ));
            } else if setting.key == "guard_loop_limit" {
                // Vulkan Configurator writes every default into its file.
                settings.loop_limit_is_set = source != FROM_FILE
                    || settings.guard_loop_limit != Self::default().guard_loop_limit;
            }
        }

        let known = |key: &str| SETTINGS.iter().any(|s| s.key == key);
        for key in file.keys().filter(|key| !known(key)) {
            warnings.push(format!("unknown setting {key:?} in vk_layer_settings.txt"));
        }
        (settings, warnings)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    type Pairs<'a> = &'a [(&'a str, &'a str)];

    fn resolve(environment: Pairs, file: &str, api: Pairs) -> (Settings, Vec<String>) {
        let variable = |name: &str| {
            let found = environment.iter().find(|pair| pair.0 == name);
            found.map(|pair| pair.1.into())
        };
        let api: Vec<_> = api.iter().map(|&(k, v)| (k.into(), v.into())).collect();
        Settings::resolve(&variable, &SettingsFile::parse(file), &api)
    }

    #[test]
    fn the_defaults_are_those_documented() {
        let defaults: Vec<_> = SETTINGS.iter().map(|s| s.default_text()).collect();
        let expected = [
            "", "auto", "auto", "10000", "auto", "auto", "", "full", "needed", "auto", "deferred",
            "warn", "suspects", "1000000", "", "off", "auto",
        ];
        assert_eq!(defaults, expected);
        assert_eq!(resolve(&[], "", &[]), (Settings::default(), vec![]));
    }

    #[test]
    fn environment_beats_file_beats_api() {
        let (settings, warnings) = resolve(
            &[("CRASHTRACE_MARKERS", "Sync"), ("CRASHTRACE_EMBED", "")],
            "crashtrace.markers = exact\ncrashtrace.embed = none",
            &[
                ("markers", "off"),
                ("embed", "stripped"),
                ("watchdog_ms", "5"),
                ("watchdog_ms", "6"),
                ("signals", "false"),
                ("unheard_of", "1"),
            ],
        );
        assert_eq!(warnings, [""; 0]);
        assert_eq!(settings.markers, Markers::Sync);
        assert_eq!(settings.embed, Embed::None);
        assert_eq!(settings.watchdog_ms, 5);
        assert_eq!(settings.signals, Signals::Off);
    }

    #[test]
    fn a_bad_value_is_one_line_and_the_default_holds() {
        let (settings, warnings) = resolve(
            &[("CRASHTRACE_MARKERS", "fa\nst")],
            "crashtrace.markers = sync\ncrashtrace.watchdog_ms = -1",
            &[],
        );
        assert_eq!(settings, Settings::default());
        assert_eq!(
            warnings,
            [
                r#"bad value "fa\nst" for markers (from CRASHTRACE_MARKERS): expected auto, exact, sync, off; using auto"#,
                r#"bad value "-1" for watchdog_ms (from vk_layer_settings.txt): expected a whole number of milliseconds; using 10000"#,
            ]
        );
    }

    #[test]
    fn the_file_may_come_from_windows_and_name_other_layers() {
        let text = "\u{feff}crashtrace.log = info # why\r\n# crashtrace.embed = none\r\n\
                    khronos_validation.log = x\r\nnonsense\r\ncrashtrace.marker = sync\r\n";
        let (settings, warnings) = resolve(&[], text, &[]);
        assert_eq!((settings.log, settings.embed), (Log::Info, Embed::Full));
        assert_eq!(
            warnings,
            [r#"unknown setting "marker" in vk_layer_settings.txt"#]
        );
    }

    #[test]
    fn guard_takes_a_word_or_hashes() {
        let guard = |value| {
            let (settings, warnings) = resolve(&[("CRASHTRACE_GUARD", value)], "", &[]);
            warnings.is_empty().then_some(settings.guard)
        };
        assert_eq!(guard(" ALL"), Some(Guard::All));
        assert_eq!(guard("false"), Some(Guard::Off));
        let hashes = vec!["0123abcd".into(), "99aa06d3014798d86001c324468d497f".into()];
        assert_eq!(
            guard("0123ABCD, 99aa06d3014798d86001c324468d497f"),
            Some(Guard::Hashes(hashes))
        );
        assert_eq!(
            [guard("abc"), guard("everything"), guard(",")],
            [None, None, None]
        );
    }

    #[test]
    fn a_bad_value_of_embed_discloses_nothing() {
        let (settings, warnings) = resolve(&[("CRASHTRACE_EMBED", "striped")], "", &[]);
        assert_eq!(settings.embed, Embed::None);
        assert!(warnings[0].ends_with("using none"), "{warnings:?}");
    }

    #[test]
    fn a_bad_value_of_values_discloses_nothing() {
        let (settings, warnings) = resolve(&[("CRASHTRACE_VALUES", "neded")], "", &[]);
        assert_eq!(settings.values, Values::None);
        assert!(warnings[0].ends_with("using none"), "{warnings:?}");
    }

    #[test]
    fn loops_are_left_only_for_users_who_ask() {
        let leaves = |environment, file| resolve(environment, file, &[]).0.leaves_loops();
        assert!(!leaves(&[], ""));
        assert!(!leaves(&[("CRASHTRACE_GUARD_LOOP_LIMIT", "many")], ""));
        assert!(!leaves(&[], "crashtrace.guard_loop_limit = 1000000"));
        assert!(leaves(&[], "crashtrace.guard_loop_limit = 999"));
        assert!(leaves(&[("CRASHTRACE_GUARD_LOOP_LIMIT", "1000000")], ""));
        assert!(leaves(&[("CRASHTRACE_GUARD", "all")], ""));
        assert!(leaves(&[("CRASHTRACE_GUARD", "0123abcd")], ""));
    }

    #[test]
    fn a_loop_limit_is_at_least_one() {
        let limit = |value| resolve(&[("CRASHTRACE_GUARD_LOOP_LIMIT", value)], "", &[]);
        assert_eq!(limit("9").0.guard_loop_limit, 9);
        assert_eq!((limit("0").1.len(), limit("4294967296").1.len()), (1, 1));
    }

    #[test]
    #[cfg(unix)]
    fn folders_are_split_and_made_absolute() {
        let folders = |list| {
            resolve(&[("CRASHTRACE_SHADER_DB", list)], "", &[])
                .0
                .shader_db
        };
        let relative = std::env::current_dir().unwrap().join("c");
        assert_eq!(folders("/a, /b:c,"), ["/a".into(), "/b".into(), relative]);

        let odd = tempfile::Builder::new().prefix("a,b:c").tempdir().unwrap();
        assert_eq!(folders(odd.path().to_str().unwrap()), [odd.path()]);
    }
}
