//! Vulkan programs for the demo, the tests and the benchmarks.
