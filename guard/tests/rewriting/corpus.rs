//! A thousand modules from glslang, Slang and DXC.

use crashtrace_guard::{Refusal, instrument};
use crashtrace_shaderdb::reader::Reader;
use crashtrace_shaderdb::{Module, Site, find_spirv_files};
use rspirv::spirv::Op;

use crate::common::{Tools, bytes, variable};
use crate::{environment, options};

/// Some instructions of each function, and its first and its last.
fn everywhere(module: &Module) -> Vec<Site> {
    let of_function = |function: u32| {
        let body = Reader(module)
            .body(function as usize)
            .filter(|it| it.has_site());
        let count = body.count() as u32;
        let chosen = (0..count).filter(move |it| it % 23 == 2 || it + 2 == count);
        chosen.map(move |instruction| Site {
            function,
            instruction,
        })
    };
    let functions = Reader(module)
        .instructions()
        .filter(|it| it.is(Op::Function))
        .count();
    (0..functions as u32).flat_map(of_function).collect()
}

#[test]
#[ignore = "needs CRASHTRACE_TEST_CORPUS and CRASHTRACE_TEST_TOOLS"]
fn corpus_modules_all_record_and_stay_valid() {
    let tools = Tools::newer();
    let (paths, _) = find_spirv_files(&variable("CRASHTRACE_TEST_CORPUS"));
    let (mut guarded, mut checks, mut untouched) = (0, 0, 0);
    let (mut refused, mut broken) = (Vec::new(), Vec::new());
    for (number, path) in paths.iter().enumerate() {
        let module = Module::parse(&std::fs::read(path).unwrap()).unwrap();
        let validate = |code: &[u8]| tools.validate_with(code, environment(&module));
        let was_valid = || validate(&module.to_bytes()).is_ok();
        for entry in module.entry_points() {
            let mut options = options(&entry);
            (options.avoid_loops, options.int64) = (number % 2 == 0, number % 4 < 2);
            options.runs_untaken_branches = number % 3 == 0;
            options.for_swiftshader = number % 5 == 0;
            match instrument(&module, &options) {
                Ok(it) => (guarded, checks) = (guarded + 1, checks + it.checks.count()),
                Err(Refusal::NothingToCheck) => untouched += 1,
                Err(_) => {}
            }
            // With breakpoints all over it, every module records.
            options.chosen = (number % 7 < 3).then_some([1, 2, 3]);
            options.breaks = everywhere(&module);
            let noting = instrument(&module, &options);
            options.leave_loops = true;
            match noting.and_then(|it| Ok([it, instrument(&module, &options)?])) {
                Ok(results) => {
                    // They differ only if the module has a loop.
                    let mut builds = results.map(|it| it.code).to_vec();
                    builds.dedup();
                    let error = builds.iter().find_map(|it| validate(&bytes(it)).err());
                    let error = error.filter(|_| was_valid());
                    broken.extend(error.map(|it| format!("{}: {it}", path.display())));
                }
                Err(reason) => refused.push(format!("{}: {reason}", path.display())),
            }
        }
    }
    println!("{guarded} guarded with {checks} checks, {untouched} with nothing to check");
    println!("{} refused\n{}", refused.len(), refused.join("\n"));
    assert!(
        broken.is_empty(),
        "{} broken\n{}",
        broken.len(),
        broken.join("\n")
    );
    assert!(guarded > paths.len() / 2);
    assert!(refused.is_empty());
}
