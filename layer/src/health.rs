//! Failing open: a panic turns one feature off, and the application's call goes on.

#[cfg(all(debug_assertions, target_os = "linux"))]
pub mod plant;

use std::panic::{self, AssertUnwindSafe};
use std::sync::Once;
use std::sync::atomic::{AtomicU8, Ordering::Relaxed};

use crate::log;

#[derive(Clone, Copy)]
pub enum Feature {
    Recording,
    Objects,
    Submissions,
}

impl Feature {
    const ALL: [Self; 3] = [Self::Recording, Self::Objects, Self::Submissions];

    fn name(self) -> &'static str {
        match self {
            Self::Recording => "recording",
            Self::Objects => "objects",
            Self::Submissions => "submissions",
        }
    }

    fn bit(self) -> u8 {
        1 << self as u8
    }
}

pub struct Health {
    failed: AtomicU8,
    /// Each is sprung once, on whichever thread comes first.
    planted: AtomicU8,
}

impl Health {
    pub fn new() -> Self {
        let planted = Feature::ALL
            .iter()
            .filter(|feature| is_planted(feature.name()));
        Self {
            failed: AtomicU8::new(0),
            planted: AtomicU8::new(planted.map(|feature| feature.bit()).sum()),
        }
    }

    #[inline]
    pub fn works(&self, feature: Feature) -> bool {
        self.failed.load(Relaxed) & feature.bit() == 0
    }

    /// Runs the layer's own work for a feature, unless that has failed before.
    #[cfg_attr(not(debug_assertions), inline(always))]
    pub fn run<T>(&self, feature: Feature, work: impl FnOnce() -> T) -> Option<T> {
        if !self.works(feature) {
            return None;
        }
        let outcome = contain(|| {
            if cfg!(debug_assertions) && self.planted.load(Relaxed) != 0 {
                let planted = self.planted.fetch_and(!feature.bit(), Relaxed);
                assert!(planted & feature.bit() == 0, "planted panic");
            }
            work()
        });
        if outcome.is_none() {
            self.failed.fetch_or(feature.bit(), Relaxed);
        }
        outcome
    }

    pub fn gaps(&self) -> impl Iterator<Item = String> {
        Feature::ALL
            .into_iter()
            .filter(|feature| !self.works(*feature))
            .map(|feature| {
                format!(
                    "the layer stopped tracking {} after an internal error, which it logged",
                    feature.name()
                )
            })
    }
}

/// Whether a test asked a debug build to panic in this part.
pub fn is_planted(part: &str) -> bool {
    cfg!(debug_assertions)
        && std::env::var("CRASHTRACE_TEST_PANIC").is_ok_and(|planted| planted == part)
}

/// `None` if the work panicked.
#[cfg_attr(not(debug_assertions), inline(always))]
pub fn contain<T>(work: impl FnOnce() -> T) -> Option<T> {
    #[cfg(all(debug_assertions, target_os = "linux"))]
    let work = || plant::around(work);
    panic::catch_unwind(AssertUnwindSafe(work)).ok()
}

/// The library has its own copy of `std`, so this leaves a Rust application's hook alone.
pub fn log_panics() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        panic::set_hook(Box::new(|panic| {
            log::warn(format_args!(
                "internal error, that feature is now off: {panic}"
            ));
        }));
    });
}
