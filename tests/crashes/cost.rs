//! What keeps the layer cheap loses nothing, and the benchmark runs. Nothing here asserts a speed.

use std::path::Path;
use std::process::Command;

use crate::common::{Child, Driver, Stage, assert_blames_culprit, exit_now};
use ash::vk;
use crashtrace_dump::Detail;
use crashtrace_scenes::{Push, Trap, shaders};

#[test]
fn a_long_dump_has_the_arguments_around_its_culprit() {
    const FILLER: usize = 26_000;
    let outcome = Child::new().set("watchdog_ms", "0").run(|| {
        let stage = Stage::new()?;
        let (gpu, store) = (&stage.gpu, &stage.store);
        let trap = Trap::new(gpu)?;
        let frame = gpu.record("frame", |c| {
            let scratch = stage.scratch.address;
            for (label, address) in [
                ("before", scratch),
                ("culprit", trap.address()),
                ("after", scratch),
            ] {
                c.full_barrier().bind(store).label(label, |c| {
                    c.push(store, Push::new().address(address).word(1))
                        .dispatch(1, 1, 1);
                });
                if address == scratch {
                    (0..FILLER).for_each(|_| _ = c.bind(store));
                }
            }
        })?;
        gpu.submit(&[frame])?;
        trap.wait_until_entered()?;
        crashtrace_sdk::Crashtrace::new(&gpu.instance, &gpu.device).request_dump("stalled");
        exit_now(0)
    });
    let snapshot = outcome.assert_success().dump().snapshot();
    let commands = &snapshot.queues[0].submissions[0].batches[0].command_buffers[0].commands;
    let listed = |name: &str| -> Vec<bool> {
        let named = commands.iter().filter(|command| command.name == name);
        named.map(|command| !command.arguments.is_empty()).collect()
    };
    assert_eq!(listed("vkCmdDispatch"), [true; 3]);
    assert_eq!(listed("vkCmdPushConstants"), [false, true, true]);
    assert!(commands.iter().all(|command| command.effect.is_some()));
    assert!(snapshot.gaps.iter().any(|gap| gap.contains("arguments")));
    assert_blames_culprit(outcome.dump());
}

/// More sets come and go than the history holds, so the last ones lie in the memory of earlier ones.
#[test]
fn a_set_in_reused_memory_is_known_as_itself() {
    const STORAGE: vk::DescriptorType = vk::DescriptorType::STORAGE_BUFFER;
    const SETS: u32 = 2500;
    let outcome = Child::new().set("watchdog_ms", "0").run(|| {
        let stage = Stage::new()?;
        let (gpu, device, trap) = (&stage.gpu, &stage.gpu.device, Trap::new(&stage.gpu)?);
        let layout = gpu.set_layout(&[STORAGE; 2], Default::default())?;
        let store = gpu.compute("store", shaders::STORE_COMP, &[layout])?;
        let sizes = [vk::DescriptorPoolSize {
            ty: STORAGE,
            descriptor_count: SETS * 2,
        }];
        let info = vk::DescriptorPoolCreateInfo::default()
            .flags(vk::DescriptorPoolCreateFlags::FREE_DESCRIPTOR_SET)
            .max_sets(SETS)
            .pool_sizes(&sizes);
        // SAFETY: the infos are complete. The last reset is early on purpose, but the shader reads no set.
        unsafe {
            let pool = device.create_descriptor_pool(&info, None)?;
            let allocate = |count: u32| {
                let layouts = vec![layout; count as usize];
                let info = vk::DescriptorSetAllocateInfo::default()
                    .descriptor_pool(pool)
                    .set_layouts(&layouts);
                device.allocate_descriptor_sets(&info)
            };
            for _ in 0..3 {
                for set in allocate(SETS)? {
                    gpu.name(set, "old");
                    gpu.write_storage_buffer(set, 1, &stage.scratch);
                }
                device.reset_descriptor_pool(pool, Default::default())?;
            }
            let sets = allocate(4)?;
            device.free_descriptor_sets(pool, &[sets[0], sets[3]])?;
            gpu.write_storage_buffer(sets[2], 0, &stage.scratch);
            gpu.submit(&[gpu.record("frame", |c| {
                let push = Push::new().address(trap.address()).word(1);
                c.bind(&store)
                    .bind_set(&store, sets[2])
                    .push(&store, push)
                    .dispatch(1, 1, 1);
            })?])?;
            trap.wait_until_entered()?;
            device.reset_descriptor_pool(pool, Default::default())?;
        }
        crashtrace_sdk::Crashtrace::new(&gpu.instance, device).request_dump("stalled");
        exit_now(0)
    });
    let objects = outcome.assert_success().dump().snapshot().objects;
    let sets: Vec<_> = (objects.iter())
        .filter_map(|object| match &object.detail {
            Detail::DescriptorSet { descriptors, .. } => {
                let bindings: Vec<_> = descriptors.iter().map(|it| it.binding).collect();
                Some((object.name.as_deref(), object.destroyed.is_some(), bindings))
            }
            _ => None,
        })
        .collect();
    assert_eq!(sets, [(None, true, vec![0])]);
}

/// The cells of one column, for each row.
fn bench(arguments: &[&str], column: usize) -> Vec<String> {
    let program = Path::new(env!("CARGO_BIN_EXE_crashtrace")).with_file_name("gpucheck");
    let mut bench = Command::new(program);
    bench
        .args([
            crate::common::layer_dir().to_str().unwrap(),
            "bench",
            "--tiny",
            "--rounds",
            "1",
            "--markers",
            "auto",
        ])
        .args(arguments)
        .env(
            "VK_LAYER_PATH",
            Driver::Vk14.data().join("explicit_layer.d"),
        )
        .env("PATH", crate::common::tools().join("bin"));
    let outcome = Child::on(Driver::Vk14)
        .without_crashtrace()
        .run_command(bench);
    outcome.assert_success().assert_clean();
    let rows = outcome
        .stdout
        .lines()
        .filter(|line| line.starts_with("| "))
        .skip(2);
    let cells: Vec<_> = rows
        .map(|row| row.split('|').nth(column).unwrap().to_owned())
        .collect();
    let is_figure = |cell: &String| cell.contains(|it: char| it.is_ascii_digit());
    assert!(cells.iter().all(is_figure), "{outcome}");
    cells
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_TOOLS, and `cargo build --workspace --bins` for gpucheck"]
fn bench_fills_every_row_and_is_clean_under_validation() {
    assert_eq!(
        bench(&["--validate", "--", "vulkaninfo", "--summary"], 3).len(),
        32
    );
    let peer = [
        "--peer",
        crate::common::layer_dir().to_str().unwrap(),
        "VK_LAYER_crashtrace_sim",
    ];
    assert_eq!(
        bench(&[&peer[..], &["--only", "a set bound"]].concat(), 4).len(),
        1
    );
}
