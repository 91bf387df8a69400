//! Legal shaders compute the same when guarded, and have no finding.

use anyhow::Result;
use crashtrace_scenes::{Gpu, Push, shaders};

use crate::common::{Child, Driver};
use crate::compilers::Tools;
use crate::support::{compile, findings, guarded, kernel, line_of, run, shader};

/// With "slip", it ends with one bad access, which shows that the shader was guarded.
fn scene(argument: &str) -> Result<()> {
    let gpu = Gpu::cpu()?;
    let (results, table) = (gpu.buffer("results", 32)?, gpu.buffer("table", 64)?);
    let (words, head) = (gpu.buffer("words", 64)?, gpu.buffer("head", 12)?);
    // Enough buffers for a search of several steps.
    let nodes = (0..40)
        .map(|_| gpu.buffer("node", 12))
        .collect::<Result<Vec<_>>>()?;
    for (node, next) in [&head].into_iter().chain(&nodes).zip(&nodes) {
        node.write(0, &[next.address as u32, (next.address >> 32) as u32, 3]);
    }
    let numbers: Vec<u32> = (100..116).collect();
    words.write(0, &numbers);
    table.write(0, &numbers);
    let (pipeline, set) = kernel(&gpu, &results, &table)?;
    let pointers = [
        words.address,
        words.address + 64,
        words.address - 400_000,
        head.address,
        8,
    ];
    let pointers = pointers.into_iter().fold(Push::new(), Push::address);
    let dispatch = |slip| {
        gpu.run(|c| {
            c.bind(&pipeline).bind_set(&pipeline, set);
            c.push(&pipeline, pointers.word(slip)).dispatch(1, 1, 1);
        })
    };
    dispatch(0)?;
    println!("{:?}", Vec::from_iter((0..8).map(|at| results.read(at))));
    if argument == "slip" {
        dispatch(16)?;
    }
    Ok(())
}

fn assert_unchanged(driver: Driver) {
    let plain = compile("legal.comp");
    let bare = run(
        Child::on(driver).without_crashtrace(),
        &plain.to_bytes(),
        "",
        scene,
    );
    assert!(!bare.stdout.contains(" 0,"), "{bare}");
    let with_phis = Tools::system().optimise(
        &plain,
        "--ssa-rewrite --eliminate-dead-branches --merge-blocks",
    );
    // Older lavapipe takes several seconds over each.
    let builds = if driver == Driver::System { 1 } else { 2 };
    for module in [with_phis, plain].into_iter().take(builds) {
        let outcome = run(guarded(driver), &module.to_bytes(), "slip", scene);
        assert_eq!(outcome.stdout, bare.stdout);
        let lines = findings(&outcome)
            .into_iter()
            .map(|(it, _)| &it["location"]["line"]);
        assert_eq!(
            Vec::from_iter(lines),
            [line_of("legal.comp", "slip")],
            "{outcome}"
        );
    }
}

#[test]
fn unusual_pointers_arrays_and_loops_are_left_alone() {
    assert_unchanged(Driver::System);
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_TOOLS"]
fn vk14_unusual_pointers_arrays_and_loops_are_left_alone() {
    assert_unchanged(Driver::Vk14);
}

fn odd_target(_: &str) -> Result<()> {
    let gpu = Gpu::cpu()?;
    let (heights, results) = (
        gpu.buffer("heights", 49 * 4)?,
        gpu.buffer("results", 49 * 4)?,
    );
    heights.write(0, &Vec::from_iter(0..49));
    let target = gpu.target("screen", 7)?;
    let pipeline = gpu.graphics(
        "slopes",
        [shaders::FULLSCREEN_VERT, &shader()?],
        &target,
        &[],
    )?;
    let push = Push::new()
        .address(heights.address)
        .address(results.address)
        .word(49);
    gpu.run(|c| {
        _ = c.pass(&target, |c| {
            _ = c.bind(&pipeline).push(&pipeline, push).draw(3, 1)
        })
    })?;
    assert!((0..49).all(|pixel| results.read(pixel) > 0));
    Ok(())
}

fn assert_helpers_are_silent(driver: Driver) {
    let outcome = run(
        guarded(driver),
        &compile("edge.frag").to_bytes(),
        "",
        odd_target,
    );
    let lines = findings(&outcome)
        .into_iter()
        .map(|(it, _)| &it["location"]["line"]);
    assert_eq!(
        Vec::from_iter(lines),
        [line_of("edge.frag", "slip")],
        "{outcome}"
    );
}

#[test]
fn a_helper_pixel_has_no_finding() {
    assert_helpers_are_silent(Driver::System);
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_TOOLS"]
fn vk14_a_helper_pixel_has_no_finding() {
    assert_helpers_are_silent(Driver::Vk14);
}
