//! A program that we did not write, with a swapchain.

use std::process::Command;

use crate::common::{Child, Driver, tools};
use crate::legal::{MODES, complaints};
use crate::support::logged;

on_both_drivers! {
    vkcube_is_unharmed, vk14_vkcube_is_unharmed: vkcube;
}

fn vkcube(driver: Driver) {
    let run = |child: Child| {
        let mut command = Command::new("xvfb-run");
        // The X server is the system's, so only vkcube gets the toolchain's libraries.
        command.env_remove("LD_LIBRARY_PATH");
        match driver {
            Driver::System => command.args(["-a", "-n", "200", "vkcube"]),
            Driver::Vk14 => command
                .args([
                    "-a",
                    "-n",
                    "300",
                    "env",
                    &format!("LD_LIBRARY_PATH={}/lib", tools().display()),
                ])
                .arg(tools().join("bin/vkcube"))
                .args(["--wsi", "xcb"]),
        };
        command.args(["--c", "30", "--width", "64", "--height", "64"]);
        let mut outcome = child.validation().run_command(command);
        // xvfb-run merges the program's two streams.
        outcome.stderr += &outcome.stdout;
        outcome.assert_success();
        outcome
    };
    let without = complaints(&run(Child::on(driver).without_crashtrace()));
    for mode in MODES {
        let outcome = run(Child::on(driver)
            .set("markers", mode)
            .env("VK_LOADER_DEBUG", "layer"));
        assert!(
            outcome.dumps.is_empty() && logged(&outcome).is_empty(),
            "{outcome}"
        );
        assert!(complaints(&outcome).is_subset(&without), "{outcome}");
        assert_eq!(
            crate::run::device_chain(&outcome),
            ["crashtrace", "KHRONOS_validation"]
        );
    }
    // The loader's word is not enough: the layer must have seen the device too.
    assert!(!logged(&run(Child::on(driver).set("log", "info"))).is_empty());
}
