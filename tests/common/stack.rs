//! The drivers and loaders that a child can run on.

use std::ffi::OsString;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::tool;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Driver {
    /// The system's lavapipe, loader and validation layer.
    System,
    /// Those of `CRASHTRACE_TEST_TOOLS`, for tests named `vk14_*`.
    Vk14,
}

/// The prefix that holds the Vulkan 1.4 toolchain.
pub fn tools() -> PathBuf {
    std::env::var_os("CRASHTRACE_TEST_TOOLS")
        .expect("CRASHTRACE_TEST_TOOLS must name the Vulkan 1.4 toolchain")
        .into()
}

impl Driver {
    pub fn data(self) -> PathBuf {
        match self {
            Self::System => "/usr/share/vulkan".into(),
            Self::Vk14 => tools().join("share/vulkan"),
        }
    }

    pub(super) fn manifest(self) -> PathBuf {
        let folder = self.data().join("icd.d");
        let names = [
            &format!("lvp_icd.{}.json", std::env::consts::ARCH),
            "lvp_icd.json",
        ];
        (names.iter().map(|name| folder.join(name)))
            .find(|path| path.exists())
            .unwrap_or_else(|| panic!("lavapipe is not in {}", folder.display()))
    }
}

/// A lavapipe and a loader, each the system's or the toolchain's.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub struct Stack {
    pub driver: Driver,
    pub loader: Driver,
}

impl Stack {
    /// Only the first works without the toolchain.
    pub const ALL: [Self; 4] = [
        Self::of(Driver::System, Driver::System),
        Self::of(Driver::System, Driver::Vk14),
        Self::of(Driver::Vk14, Driver::Vk14),
        Self::of(Driver::Vk14, Driver::System),
    ];
    pub const WITH_NEW_DRIVER: [Self; 2] = [Self::ALL[2], Self::ALL[3]];

    const fn of(driver: Driver, loader: Driver) -> Self {
        Self { driver, loader }
    }

    /// Whose validation layer it takes: the older knows neither the newer driver nor loader.
    pub fn validation(self) -> Driver {
        match self.driver {
            Driver::System => self.loader,
            Driver::Vk14 => Driver::Vk14,
        }
    }

    /// The newer driver needs the toolchain's other libraries with either loader.
    pub(super) fn library_path(self, folder: &Path) -> Option<OsString> {
        let mut folders = Vec::new();
        if self.driver == Driver::Vk14 && self.loader == Driver::System {
            const LOADER: &str = "libvulkan.so.1";
            let found = tool(Command::new("cc").arg(format!("-print-file-name={LOADER}")));
            std::os::unix::fs::symlink(found.trim(), folder.join(LOADER)).unwrap();
            folders.push(folder.to_owned());
        }
        folders.push((self.validation() == Driver::Vk14).then(tools)?.join("lib"));
        std::env::join_paths(folders).ok()
    }
}

impl From<Driver> for Stack {
    fn from(driver: Driver) -> Self {
        Self::of(driver, driver)
    }
}
