//! The layers that are embedded in this program.

use anyhow::{Context, Result, ensure};
use serde_json::Value;

pub struct Carried {
    pub library_name: &'static str,
    /// Empty where the build left it out.
    pub library: &'static [u8],
    pub manifest_name: &'static str,
    /// The pointer width of the programs that can load it.
    pub bits: u32,
    template: &'static str,
}

/// A file that `build.rs` has gathered.
macro_rules! extra {
    ($name:expr) => {
        concat!(env!("OUT_DIR"), "/", $name)
    };
}

/// Built with LTO. Only the program of a release archive has it.
const SMALLER_LIBRARY: &[u8] = include_bytes!(extra!(env!("CRASHTRACE_LAYER_LIBRARY")));

pub static CRASHTRACE: Carried = Carried {
    library_name: env!("CRASHTRACE_LAYER_LIBRARY"),
    library: match SMALLER_LIBRARY {
        [] => crashtrace_carry::library!(VkLayer_crashtrace),
        smaller => smaller,
    },
    manifest_name: "VkLayer_crashtrace.json",
    bits: usize::BITS,
    template: TEMPLATE,
};

/// Only the program of a release archive has it.
pub static CRASHTRACE_32: Carried = Carried {
    library_name: env!("CRASHTRACE_LAYER_LIBRARY_32"),
    library: include_bytes!(extra!(env!("CRASHTRACE_LAYER_LIBRARY_32"))),
    manifest_name: "VkLayer_crashtrace_32.json",
    bits: 32,
    template: TEMPLATE,
};

pub static SIMULATOR: Carried = Carried {
    library_name: env!("CRASHTRACE_SIM_LIBRARY"),
    library: crashtrace_carry::library!(VkLayer_crashtrace_sim),
    manifest_name: "VkLayer_crashtrace_sim.json",
    bits: usize::BITS,
    template: include_str!("../../testkit/simlayer/VkLayer_crashtrace_sim.json"),
};

/// Every width that some build carries.
pub static WIDTHS: [&Carried; 2] = [&CRASHTRACE, &CRASHTRACE_32];

/// The licences of what the layer links. Only the program of a release archive has them.
pub static NOTICES: &str = include_str!(extra!("layer-notices.txt"));

const TEMPLATE: &str = include_str!("../../VkLayer_crashtrace.json");

/// The widths of the layer that this build carries, its own first.
pub fn layers() -> Result<Vec<&'static Carried>> {
    ensure!(
        CRASHTRACE.is_present(),
        "this program was built without its layers"
    );
    Ok(WIDTHS.into_iter().filter(|it| it.is_present()).collect())
}

impl Carried {
    pub fn is_present(&self) -> bool {
        !self.library.is_empty()
    }

    /// With `library_arch`, by which the loader picks among manifests of one name.
    pub fn manifest(&self, library_path: &str) -> Result<String> {
        let mut manifest: Value =
            serde_json::from_str(self.template).context("the carried manifest is damaged")?;
        manifest["file_format_version"] = "1.2.1".into();
        manifest["layer"]["library_path"] = library_path.into();
        manifest["layer"]["library_arch"] = self.bits.to_string().into();
        Ok(format!("{manifest:#}\n"))
    }

    /// How a manifest names a library in its own folder. A bare name would be searched for.
    pub fn path_beside(&self) -> String {
        format!(".{}{}", std::path::MAIN_SEPARATOR, self.library_name)
    }
}
