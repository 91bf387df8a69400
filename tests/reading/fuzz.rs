//! Seeded mutants of real dumps, with snapshot and SPIR-V changed along their structure.
//!
//! `CRASHTRACE_TEST_ROUNDS` makes a run longer. The demos' addresses differ from run to run, so a
//! mutant that fails is kept as a file.

use std::collections::HashMap;
use std::panic::{AssertUnwindSafe, catch_unwind};

use crashtrace_analysis::Options;
use crashtrace_analysis::views::{brief, overview};
use crashtrace_dump::Dump;
use fastrand::Rng;
use serde_json::Value;

use crate::support::*;

/// One mutant in this many also goes through the program, which renders and decompiles.
const THROUGH_THE_PROGRAM: u64 = 10;
const NUMBERS: [u64; 9] = [
    0,
    1,
    2,
    255,
    1 << 31,
    u32::MAX as u64,
    1 << 63,
    u64::MAX - 1,
    u64::MAX,
];

/// Every value of the seeds, by the name of its field, so that a graft mostly has the right type.
#[derive(Default)]
struct Donors(HashMap<String, Vec<Value>>);

impl Donors {
    fn collect(&mut self, name: &str, value: &Value) {
        self.0.entry(name.into()).or_default().push(value.clone());
        match value {
            Value::Object(fields) => fields.iter().for_each(|(name, it)| self.collect(name, it)),
            Value::Array(items) => items
                .iter()
                .for_each(|it| self.collect(&format!("{name}[]"), it)),
            _ => {}
        }
    }

    /// Changes one value, somewhere along a random way down from `value`.
    fn mutate(&self, rng: &mut Rng, name: &str, value: &mut Value) {
        let goes_deeper = name.is_empty() || rng.u8(..10) > 0;
        let number = NUMBERS[rng.usize(..NUMBERS.len())];
        match value {
            Value::Object(fields) if goes_deeper && !fields.is_empty() => {
                let prefers_nested = rng.u8(..3) > 0;
                let is_nested = |it: &Value| it.get(0).is_some() || it.is_object();
                let nested = fields
                    .values()
                    .enumerate()
                    .filter(|it| prefers_nested && is_nested(it.1));
                let nested: Vec<_> = nested.map(|it| it.0).collect();
                let index = rng.choice(nested).unwrap_or(rng.usize(..fields.len()));
                let (name, field) = fields.iter_mut().nth(index).unwrap();
                self.mutate(rng, name, field);
            }
            Value::Array(items) if !items.is_empty() => {
                let (index, other) = (rng.usize(..items.len()), rng.usize(..items.len()));
                match rng.u8(..if goes_deeper { 20 } else { 3 }) {
                    0 => drop(items.remove(index)),
                    1 => items.insert(other, items[index].clone()),
                    2 => items.swap(index, other),
                    _ => self.mutate(rng, &format!("{name}[]"), &mut items[index]),
                }
            }
            Value::Number(_) if rng.bool() => *value = number.into(),
            Value::String(text) if rng.bool() => {
                let address = text
                    .strip_prefix("0x")
                    .and_then(|it| u64::from_str_radix(it, 16).ok());
                *text = match address {
                    Some(address) if rng.bool() => format!("{:#x}", address.wrapping_add(number)),
                    Some(_) => format!("{number:#x}"),
                    None => HOSTILE.repeat(rng.usize(..3)) + &"é`".repeat(rng.usize(..200)),
                };
            }
            _ => {
                if let Some(donor) = self.0.get(name).and_then(|it| rng.choice(it)) {
                    *value = donor.clone();
                }
            }
        }
    }
}

/// Drops, repeats, moves or changes one instruction, and keeps the framing whole.
fn mutate_spirv(rng: &mut Rng, code: &mut Vec<u8>) {
    let words: Vec<_> = code
        .as_chunks()
        .0
        .iter()
        .map(|it| u32::from_le_bytes(*it))
        .collect();
    let Some((header, mut rest)) = words.split_at_checked(5) else {
        return;
    };
    let mut all = Vec::new();
    while let Some((one, others)) = rest
        .first()
        .and_then(|it| rest.split_at_checked((*it as usize >> 16).max(1)))
    {
        all.push(one.to_vec());
        rest = others;
    }
    if all.is_empty() {
        return;
    }
    let (at, other) = (rng.usize(..all.len()), rng.usize(..all.len()));
    let operand = rng.usize(..all[at].len());
    match rng.u8(..8) {
        0 => drop(all.remove(at)),
        1 => all.insert(other, all[at].clone()),
        2 => all.swap(at, other),
        3 => all[at].truncate(operand + 1),
        4 => all[at][0] = all[other][0],
        5 => all[at][operand] = NUMBERS[rng.usize(..6)] as u32,
        _ => all[at][operand] = rng.u32(..=header[3]),
    }
    for words in &mut all {
        words[0] = (words.len() as u32) << 16 | words[0] & 0xffff;
    }
    *code = header
        .iter()
        .chain(all.iter().flatten())
        .flat_map(|it| it.to_le_bytes())
        .collect();
}

fn exercise(dump: &Dump, folder: &Folder, seed: u64) {
    let options = Options::default();
    let overview = overview(dump, &options);
    assert_eq!(brief(dump, &options).signature, overview.report.signature);
    if seed.is_multiple_of(THROUGH_THE_PROGRAM) {
        folder.save("it.ctdump", dump);
        for format in ["text", "html"] {
            let outcome = folder.run(&format!("report it.ctdump --format {format}"));
            assert!(is_inert(&outcome.succeeded()));
        }
    }
}

#[test]
fn mutants_of_real_dumps_are_reported_without_a_panic() {
    let rounds = std::env::var("CRASHTRACE_TEST_ROUNDS").map_or(600, |it| it.parse().unwrap());
    let folder = Folder::new();
    let files = DEMOS.iter().map(|it| &it.1[..]).chain([GOLDEN]);
    let dumps = files.map(|it| Dump::read(&folder.write("it.ctdump", it)).unwrap());
    let dumps = dumps.chain([guarded("smoke"), guarded(HOSTILE)]);
    let mut seeds: Vec<_> = dumps
        .map(|it| (serde_json::to_value(&it.snapshot).unwrap(), it))
        .collect();
    // A frame of thousands of commands would take most of the time, and add nothing.
    seeds.retain(|(json, _)| json.to_string().len() < 50_000);
    let mut donors = Donors::default();
    seeds.iter().for_each(|(json, _)| donors.collect("", json));
    let mut parsed = 0;
    for seed in 0..rounds {
        let rng = &mut Rng::with_seed(seed);
        let (mut json, mut dump) = seeds[rng.usize(..seeds.len())].clone();
        (0..rng.usize(..8)).for_each(|_| donors.mutate(rng, "", &mut json));
        let Ok(snapshot) = serde_json::from_value(json) else {
            continue;
        };
        dump.snapshot = snapshot;
        dump.snapshot.format_version = crashtrace_dump::FORMAT_VERSION;
        for code in dump.shaders.values_mut() {
            (0..rng.usize(..5)).for_each(|_| mutate_spirv(rng, code));
        }
        parsed += 1;
        if catch_unwind(AssertUnwindSafe(|| exercise(&dump, &folder, seed))).is_err() {
            let kept = format!("{}/mutant-{seed}.ctdump", env!("CARGO_TARGET_TMPDIR"));
            panic!("seed {seed} failed; see {:?}", folder.save(kept, &dump));
        }
    }
    assert!(parsed > rounds / 3, "only {parsed} mutants parsed");
}
