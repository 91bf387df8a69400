//! The layers that are compared.

use std::ffi::{CStr, CString};

use anyhow::{Context, Result, ensure};
use crashtrace_scenes::Gpu;

use crate::Args;

const CRASHTRACE: &CStr = c"VK_LAYER_crashtrace";

pub struct Side {
    pub title: String,
    pub layer: Option<CString>,
    /// Crashtrace's marker mode.
    pub markers: Option<CString>,
}

impl Side {
    /// The first has no layer.
    pub fn all(args: &Args) -> Result<Vec<Self>> {
        let mut modes: Vec<_> = args.markers.iter().map(String::as_str).collect();
        if modes.is_empty() {
            modes = vec!["auto", "off", "exact", "sync"];
        }
        let mut sides = vec![Self {
            title: "no layer".into(),
            layer: None,
            markers: None,
        }];
        for mode in modes {
            ensure!(
                ["auto", "off", "exact", "sync"].contains(&mode),
                "{mode} is no marker mode"
            );
            sides.push(Self {
                title: mode.into(),
                layer: Some(CRASHTRACE.into()),
                markers: Some(CString::new(mode)?),
            });
        }
        if let [_, name] = &args.bench.peer[..] {
            sides.push(Self {
                title: "peer".into(),
                layer: Some(CString::new(name.as_str())?),
                markers: None,
            });
        }
        Ok(sides)
    }

    pub fn open(&self, args: &Args) -> Result<Gpu> {
        let opened = match &self.markers {
            Some(mode) => args.open_with(&[(c"markers", mode.to_str()?)]),
            None => args.open_under(self.layer.as_deref(), std::ptr::null()),
        };
        opened.with_context(|| format!("cannot open a device for \"{}\"", self.title))
    }
}
