//! Modules and logs from strangers: whatever they hold, a replay ends and says how.

use crashtrace_dump::{CapturedValue, CodeSite, GuardFinding, GuardFindingKind, Hex, Recording};
use crashtrace_replay::{Ending, Names, Plan, Replay};
use crashtrace_shaderdb::{Module, SourceView, find_spirv_files};
use fastrand::Rng;

fn modules(folder: &std::path::Path) -> Vec<Vec<u8>> {
    let (mut paths, _) = find_spirv_files(folder);
    paths.sort();
    paths.iter().map(|it| std::fs::read(it).unwrap()).collect()
}

/// A log of zeros and ones fits every type. The finding is where a first replay ends, so that what
/// explains one is reached too.
fn replay(
    module: &Module,
    random: &mut Rng,
    spoil: impl Fn(&mut Recording, &mut Rng),
) -> Option<Ending> {
    let entry = module.entry_points().pop()?;
    let words = Vec::from_iter((0..random.usize(..200)).map(|_| random.u32(..2)));
    let plan = Plan::of(module, &entry, random.bool());
    let mut recording = Recording {
        sites: plan.listed(),
        constants: plan.constants.iter().map(|it| (it.0, Hex(2))).collect(),
        length: u32::MAX,
        words,
        ..Recording::default()
    };
    spoil(&mut recording, random);
    let mut finding = GuardFinding {
        kind: random.choice([
            GuardFindingKind::PointerOutOfBounds,
            GuardFindingKind::LoopLimit,
        ])?,
        recording: Some(recording.clone()),
        address: Some(Hex(1)),
        ..GuardFinding::default()
    };
    let (ending, site) =
        Replay::with(module, &entry, &finding, |it| (it.ending(), it.last_site()))?;
    let site = site.map(|it| CodeSite {
        function: it.function,
        instruction: it.instruction,
    });
    (finding.site, recording.stop) = (site.unwrap_or_default(), site.unwrap_or_default());
    recording.length = recording.words.len() as u32;
    finding.recording = Some(recording);
    let before = |back| CodeSite {
        instruction: finding.site.instruction.saturating_sub(back),
        ..finding.site
    };
    finding.values = Vec::from_iter((1..4).map(|it| CapturedValue {
        site: before(it),
        ..Default::default()
    }));
    let view = SourceView::from_debug_info(module, &entry, &[]);
    let view = view.unwrap_or_else(|| SourceView::disassembled(module, &entry));
    let names = Names::of(module, Some(&view));
    Replay::with(module, &entry, &finding, |it| {
        _ = (it.steps(&view, &names), it.origin(&names), it.writes());
        _ = (it.difference(&names), it.excused_difference(&names));
    });
    Some(ending)
}

fn mutate(modules: &[Vec<u8>], usual_rounds: u64) {
    let rounds =
        std::env::var("CRASHTRACE_TEST_ROUNDS").map_or(usual_rounds, |it| it.parse().unwrap());
    let mut endings = Vec::new();
    for seed in 0..rounds {
        let random = &mut Rng::with_seed(seed);
        let mut code = random.choice(modules).unwrap().clone();
        let words = code.as_chunks_mut::<4>().0;
        for _ in 0..random.usize(..6) {
            let (at, other) = (random.usize(5..words.len()), random.usize(5..words.len()));
            match random.u32(..4) {
                0 => words[at] = words[other],
                1 => words[at][0] = random.u8(..),
                2 => words[at][0] = words[at][0].wrapping_add(1),
                _ => {
                    words[at] = random
                        .choice([0, 65_535, 1 << 31, u32::MAX])
                        .unwrap()
                        .to_le_bytes()
                }
            }
        }
        let spoil = |it: &mut Recording, random: &mut Rng| {
            let all = it.words.iter_mut().chain(it.sites.iter_mut().flatten());
            all.for_each(|word| {
                *word = if random.u32(..60) == 0 {
                    random.u32(..) >> random.u32(..32)
                } else {
                    *word
                }
            });
        };
        endings.extend(
            Module::parse(&code)
                .ok()
                .and_then(|it| replay(&it, random, spoil)),
        );
    }
    for ending in [Ending::LogEnded, Ending::Strayed, Ending::Malformed] {
        assert!(endings.contains(&ending), "{ending:?}");
    }
}

#[test]
fn damaged_modules_and_logs_end_in_a_reason() {
    mutate(
        &modules(concat!(env!("CARGO_MANIFEST_DIR"), "/../testkit/scenes/shaders/spv").as_ref()),
        3000,
    );
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_CORPUS"]
fn corpus_modules_are_all_understood() {
    let all = modules(std::env::var("CRASHTRACE_TEST_CORPUS").unwrap().as_ref());
    for (code, seed) in all.iter().zip(0..) {
        let ending = replay(
            &Module::parse(code).unwrap(),
            &mut Rng::with_seed(seed),
            |_, _| {},
        );
        assert!(
            matches!(ending, Some(Ending::LogEnded | Ending::Strayed)),
            "module {seed}: {ending:?}"
        );
    }
    mutate(&all, 300);
}

#[test]
fn a_loop_that_logs_nothing_runs_out_of_budget() {
    let instructions: [&[u32]; 11] = [
        &[17, 1],                     // OpCapability Shader
        &[14, 0, 1],                  // OpMemoryModel
        &[15, 5, 3, u32::from(b'm')], // OpEntryPoint
        &[19, 1],                     // OpTypeVoid
        &[33, 2, 1],                  // OpTypeFunction
        &[54, 1, 3, 0, 2],            // OpFunction
        &[248, 4],                    // OpLabel
        &[249, 5],                    // OpBranch
        &[248, 5],                    // OpLabel
        &[249, 5],                    // OpBranch
        &[56],                        // OpFunctionEnd
    ];
    let mut words = vec![0x0723_0203, 0x1_0000, 0, 6, 0];
    for it in instructions {
        words.push((it.len() as u32) << 16 | it[0]);
        words.extend(&it[1..]);
    }
    let module = Module::parse(&Vec::from_iter(
        words.iter().flat_map(|it| it.to_le_bytes()),
    ))
    .unwrap();
    assert_eq!(
        replay(&module, &mut Rng::with_seed(1), |_, _| {}),
        Some(Ending::OverBudget)
    );
}
