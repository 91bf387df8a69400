//! The layer, the SDK and `crashtrace run` as an application meets them: through the real loader,
//! on lavapipe. One binary, because linking costs more than most of these tests.
#![cfg(target_os = "linux")]

#[path = "../common/mod.rs"]
mod common;

/// Declares `$name` for the system's driver and `$vk14` for the Vulkan 1.4 toolchain.
macro_rules! on_both_drivers {
    ($($name:ident, $vk14:ident: $body:expr;)*) => {$(
        #[test]
        fn $name() {
            ($body)(crate::common::Driver::System);
        }

        #[test]
        #[ignore = "needs CRASHTRACE_TEST_TOOLS"]
        fn $vk14() {
            ($body)(crate::common::Driver::Vk14);
        }
    )*};
}

mod bad_callbacks;
mod bare;
mod chain;
mod disclosure;
mod enabling;
mod examples;
mod guards;
mod legal;
mod names;
mod output;
mod programs;
mod routes;
mod run;
mod sdk;
mod shipping;
mod support;
mod vkcube;
