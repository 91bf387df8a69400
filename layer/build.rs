fn main() {
    // The loader closes the library in vkDestroyInstance, but a signal handler, an exit handler or
    // a thread stuck in the driver may still need its code.
    let os = std::env::var("CARGO_CFG_TARGET_OS").unwrap_or_default();
    if os == "linux" || os == "android" {
        println!("cargo::rustc-cdylib-link-arg=-Wl,-z,nodelete");
    }
    println!("cargo::rerun-if-changed=build.rs");
}
