//! Finding and reading `vk_layer_settings.txt`.

use std::collections::BTreeMap;
use std::path::PathBuf;

const FILE_NAME: &str = "vk_layer_settings.txt";

/// This layer's lines of the file, without their prefix. Of two lines with one key the last wins.
#[derive(Default)]
pub(crate) struct SettingsFile(BTreeMap<String, String>);

impl SettingsFile {
    /// Reads the first file found, as Khronos's layers do. Also returns warnings.
    pub fn find() -> (Self, Vec<String>) {
        let data =
            absolute_variable("XDG_DATA_HOME").or_else(|| Some(home()?.join(".local/share")));
        let named = std::env::var_os("VK_LAYER_SETTINGS_PATH").map(PathBuf::from);
        let places = [
            data.map(|dir| dir.join("vulkan/settings.d").join(FILE_NAME)),
            named.map(|path| {
                if path.is_dir() {
                    path.join(FILE_NAME)
                } else {
                    path
                }
            }),
            Some(FILE_NAME.into()),
        ];
        let Some(path) = places.into_iter().flatten().find(|path| path.is_file()) else {
            return Default::default();
        };
        match std::fs::read(&path) {
            Ok(bytes) => (Self::parse(&String::from_utf8_lossy(&bytes)), Vec::new()),
            Err(error) => (
                Self::default(),
                vec![format!("cannot read {path:?}: {error}")],
            ),
        }
    }

    pub fn parse(text: &str) -> Self {
        let entries = text
            .trim_start_matches('\u{feff}')
            .lines()
            .filter_map(|line| {
                let (key, value) = line.split('#').next()?.split_once('=')?;
                let key = key.trim().strip_prefix("crashtrace.")?;
                Some((key.to_owned(), value.trim().to_owned()))
            });
        Self(entries.collect())
    }

    pub fn get(&self, key: &str) -> Option<&str> {
        self.0.get(key).map(String::as_str)
    }

    pub fn keys(&self) -> impl Iterator<Item = &str> {
        self.0.keys().map(String::as_str)
    }
}

/// The XDG specification says to ignore a relative path.
pub(crate) fn absolute_variable(name: &str) -> Option<PathBuf> {
    std::env::var_os(name)
        .map(PathBuf::from)
        .filter(|path| path.is_absolute())
}

pub(crate) fn home() -> Option<PathBuf> {
    std::env::home_dir().filter(|path| path.is_absolute())
}
