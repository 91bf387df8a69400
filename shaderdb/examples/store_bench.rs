//! What 50,000 shaders of 20 KB cost the thread that creates them, and the process's memory:
//! `cargo run --release -p crashtrace-shaderdb --example store_bench`

use std::collections::HashMap;
use std::error::Error;
use std::io::Write;
use std::time::Instant;

use crashtrace_shaderdb::{ShaderHash, Store};

const SHADERS: u32 = 50_000;
const BYTES: usize = 20 << 10;

fn main() -> Result<(), Box<dyn Error>> {
    println!(
        "{:<24}{:>10}{:>10}{:>10}{:>10}{:>10}{:>12}",
        "", "CPU us", "mean us", "median", "99 %", "max", "peak MB"
    );

    let store = Store::new();
    let ours = measure("store", |code| store.insert(code));
    for hash in &ours.1 {
        store.get(*hash)?;
    }
    drop(store);

    let (mut file, mut written) = (tempfile::tempfile()?, Ok(()));
    let direct = measure("hash and write()", |code| {
        if written.is_ok() {
            written = file.write_all(code);
        }
        ShaderHash::of(code)
    });
    written?;
    drop(file);

    let mut copies = HashMap::new();
    let in_memory = measure("hash and keep a copy", |code| {
        let hash = ShaderHash::of(code);
        copies.insert(hash, code.to_vec());
        hash
    });
    println!(
        "all read back; the store takes {:.2}x the time of write(), {:.2}x that of a copy",
        ours.0 / direct.0,
        ours.0 / in_memory.0
    );
    Ok(())
}

/// Back to back, which gives the disk no time to catch up. Returns the mean and the hashes.
fn measure(name: &str, mut insert: impl FnMut(&[u8]) -> ShaderHash) -> (f64, Vec<ShaderHash>) {
    let mut code = vec![0; BYTES];
    fastrand::Rng::with_seed(1).fill(&mut code);
    // Resets the peak; where it cannot, that column is too high or empty.
    let _ = std::fs::write("/proc/self/clear_refs", "5");
    let before = megabytes("VmRSS:");
    let cpu_before = thread_cpu_us();
    let timed = |number: u32| {
        code[..4].copy_from_slice(&number.to_le_bytes());
        let start = Instant::now();
        let hash = insert(&code);
        (start.elapsed().as_secs_f64() * 1e6, hash)
    };
    let (mut times, hashes): (Vec<_>, Vec<_>) = (0..SHADERS).map(timed).unzip();
    let cpu = thread_cpu_us()
        .zip(cpu_before)
        .map_or(f64::NAN, |(now, then)| (now - then) / f64::from(SHADERS));
    let grown = megabytes("VmHWM:")
        .zip(before)
        .map_or(f64::NAN, |(peak, before)| peak - before);
    times.sort_by(f64::total_cmp);
    let mean = times.iter().sum::<f64>() / f64::from(SHADERS);
    let [median, most, max] = [50, 99, 100].map(|percent| times[(times.len() - 1) * percent / 100]);
    println!("{name:<24}{cpu:>10.1}{mean:>10.1}{median:>10.1}{most:>10.1}{max:>10.0}{grown:>12.1}");
    (mean, hashes)
}

/// Linux only.
fn megabytes(field: &str) -> Option<f64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    let kibibytes: f64 = status
        .split_once(field)?
        .1
        .split_whitespace()
        .next()?
        .parse()
        .ok()?;
    Some(kibibytes * 1024.0 / 1e6)
}

/// Linux only. Unlike the times by the clock, it leaves out waiting for the disk and for a core.
fn thread_cpu_us() -> Option<f64> {
    let statistics = std::fs::read_to_string("/proc/thread-self/schedstat").ok()?;
    Some(statistics.split(' ').next()?.parse::<f64>().ok()? / 1e3)
}
