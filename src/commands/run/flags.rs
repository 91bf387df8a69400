//! One flag for each row of the settings table.

use std::ffi::OsString;
use std::path::PathBuf;

use anyhow::{Context, Result};
use clap::builder::{OsStringValueParser, TypedValueParser};
use clap::{Arg, ArgAction, ArgMatches, Command};
use crashtrace_manifest::{SETTINGS, Setting};

pub struct SettingFlags(Vec<(&'static Setting, Vec<OsString>)>);

impl SettingFlags {
    pub fn shader_dbs(&self) -> Vec<PathBuf> {
        let given = self
            .0
            .iter()
            .filter(|(setting, _)| setting.key() == "shader_db");
        given
            .flat_map(|(_, values)| values)
            .map(PathBuf::from)
            .collect()
    }

    pub fn has(&self, key: &str) -> bool {
        self.0.iter().any(|(setting, _)| setting.key() == key)
    }

    /// The flags as the layer's environment variables.
    pub fn variables(&self) -> Result<Vec<(String, OsString)>> {
        let mut variables = Vec::new();
        for (setting, values) in &self.0 {
            // The program may change its working folder before it loads the layer.
            let absolute = || {
                values
                    .iter()
                    .map(std::path::absolute)
                    .collect::<Result<Vec<_>, _>>()
            };
            let value = match (setting.key(), absolute().as_deref()) {
                ("output_dir" | "shader_db", Ok([folder])) => folder.into(),
                ("shader_db", Ok(folders)) => std::env::join_paths(folders)
                    .context("several --shader-db folders cannot be passed on")?,
                _ => values.iter().cloned().collect(),
            };
            variables.push((setting.variable(), value));
        }
        Ok(variables)
    }
}

fn flag(setting: &'static Setting) -> Arg {
    let checked = OsStringValueParser::new().try_map(|value| {
        if !value.is_empty() && setting.is_valid(&value) {
            Ok(value)
        } else {
            Err(format!("expected {}", setting.accepts()))
        }
    });
    let flag = Arg::new(setting.key())
        .long(setting.key().replace('_', "-"))
        .help(setting.summary())
        .value_parser(checked);
    match setting.key() {
        "output_dir" => flag.long("out").alias("output-dir").value_name("DIR"),
        "shader_db" => flag.action(ArgAction::Append).value_name("DIR"),
        "break" => flag.value_name(setting.accepts()),
        "watchdog_ms" => flag.value_name("MS"),
        _ => flag.value_name(setting.accepts().replace(", ", "|")),
    }
}

impl clap::Args for SettingFlags {
    fn augment_args(command: Command) -> Command {
        command.args(SETTINGS.iter().map(flag))
    }

    fn augment_args_for_update(command: Command) -> Command {
        Self::augment_args(command)
    }
}

impl clap::FromArgMatches for SettingFlags {
    fn from_arg_matches(matches: &ArgMatches) -> Result<Self, clap::Error> {
        let given = SETTINGS.iter().filter_map(|setting| {
            let values = matches.get_many::<OsString>(setting.key())?;
            Some((setting, values.cloned().collect()))
        });
        Ok(Self(given.collect()))
    }

    fn update_from_arg_matches(&mut self, matches: &ArgMatches) -> Result<(), clap::Error> {
        Self::from_arg_matches(matches).map(|flags| *self = flags)
    }
}
