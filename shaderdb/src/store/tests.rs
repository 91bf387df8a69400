use super::*;

const SMALL: Limits = Limits {
    chunk: 4096,
    keep: 8192,
    memory: 32768,
    spill: 1 << 30,
    shaders: 100_000,
    patience: Duration::from_secs(60),
};

fn code(seed: u64, length: usize) -> Vec<u8> {
    let mut bytes = vec![0; length];
    fastrand::Rng::with_seed(seed).fill(&mut bytes);
    bytes
}

fn store(limits: Limits) -> (Store, tempfile::TempDir) {
    let dir = tempfile::tempdir().unwrap();
    (
        Store::with_limits(vec![dir.path().join("missing"), dir.path().into()], limits),
        dir,
    )
}

fn fill(store: &Store, count: u64) -> Vec<ShaderHash> {
    (0..count)
        .map(|seed| store.insert(&code(seed, 1000)))
        .collect()
}

fn spill_file(store: &Store) -> Arc<SpillFile> {
    let spilled = |chunk: &Chunk| match chunk {
        Chunk::Spilled(file, _) => Some(Arc::clone(file)),
        Chunk::InMemory(_) => None,
    };
    store
        .shared
        .state
        .lock()
        .sealed
        .iter()
        .find_map(spilled)
        .unwrap()
}

#[test]
fn every_size_comes_back_from_many_threads_in_bounded_memory() {
    let (store, dir) = store(SMALL);
    let length = |seed| [0, 20, 1000, 4096, 5000, 50_000][seed as usize % 6];
    std::thread::scope(|scope| {
        for thread in 0..4 {
            let store = &store;
            scope.spawn(move || {
                for seed in thread * 50..thread * 50 + 100 {
                    let code = code(seed, length(seed));
                    assert_eq!(store.get(store.insert(&code)), Ok(code));
                    assert!(store.shared.state.lock().resident <= SMALL.memory + 50_000);
                }
            });
        }
    });
    for code in (0..250).map(|seed| code(seed, length(seed))) {
        assert_eq!(store.get(ShaderHash::of(&code)), Ok(code));
    }
    assert_eq!(
        store.get(ShaderHash::of(b"other")),
        Err(StoreError::NeverSeen)
    );
    assert_eq!(
        std::fs::read_dir(dir.path()).unwrap().count(),
        0,
        "the file has no name"
    );
}

#[test]
fn duplicates_take_no_room_and_a_small_store_starts_no_thread() {
    let (store, _dir) = store(SMALL);
    for _ in 0..1000 {
        fill(&store, 3);
    }
    let state = store.shared.state.lock();
    assert_eq!((state.open.len(), state.sealed.len()), (3000, 0));
    assert!(state.writer.is_none());
}

#[test]
fn each_limit_keeps_the_early_shaders_and_explains_the_rest() {
    let (capped, _dir) = store(Limits {
        spill: 20_000,
        ..SMALL
    });
    let (counted, _dir) = store(Limits {
        shaders: 10,
        ..SMALL
    });
    let homeless = Store::with_limits(vec![_dir.path().join("missing")], SMALL);
    for (store, reason) in [
        (capped, "its cap"),
        (counted, "10 shaders"),
        (homeless, "be created"),
    ] {
        let hashes = fill(&store, 200);
        assert_eq!(store.get(hashes[9]), Ok(code(9, 1000)));
        let error = store.get(hashes[199]).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
        assert!(store.shared.state.lock().resident <= SMALL.memory);
    }
}

#[test]
fn a_disk_that_never_answers_costs_one_wait() {
    let (store, _dir) = store(Limits {
        patience: Duration::from_millis(1),
        ..SMALL
    });
    // Stands in for a writer that is stuck in a system call.
    store.shared.state.lock().writer = Some((std::thread::spawn(|| {}), std::process::id()));
    let hashes = fill(&store, 200);
    assert!(store.shared.state.lock().stalled);
    assert!(
        store
            .get(hashes[199])
            .unwrap_err()
            .to_string()
            .contains("keep up")
    );
    assert_eq!(store.get(hashes[20]), Ok(code(20, 1000)));
}

#[test]
fn a_changed_spill_file_is_noticed() {
    let (store, _dir) = store(SMALL);
    let hashes = fill(&store, 200);
    spill_file(&store).write(0, b"scribble").unwrap();
    assert_eq!(
        store.get(hashes[8]),
        Err(StoreError::Unreadable("it has changed".into()))
    );
}

#[test]
fn get_gives_up_on_a_held_lock() {
    let (store, _dir) = store(SMALL);
    let hash = store.insert(b"code");
    let _held = store.shared.state.lock();
    assert_eq!(store.get(hash), Err(StoreError::Busy));
}

#[test]
fn dropping_ends_the_thread_and_closes_the_file() {
    let (store, _dir) = store(SMALL);
    fill(&store, 200);
    let file = Arc::downgrade(&spill_file(&store));
    drop(store);
    assert!(file.upgrade().is_none());
}

#[cfg(unix)]
#[test]
fn the_file_is_private_and_closes_on_exec() {
    use std::os::unix::fs::MetadataExt;
    let (store, _dir) = store(SMALL);
    fill(&store, 200);
    let spill = spill_file(&store);
    let metadata = spill.file.metadata().unwrap();
    assert_eq!((metadata.mode() & 0o777, metadata.nlink()), (0o600, 0));
    assert!(
        rustix::io::fcntl_getfd(&spill.file)
            .unwrap()
            .contains(rustix::io::FdFlags::CLOEXEC)
    );
}

#[cfg(unix)]
#[test]
fn a_file_size_limit_raises_no_signal() {
    use rustix::process::{Resource, Rlimit, setrlimit};
    const CHILD: &str = "CRASHTRACE_TEST_CHILD";
    if std::env::var_os(CHILD).is_none() {
        // The limit holds for a whole process, so the test runs again in one of its own.
        let mut child = std::process::Command::new(std::env::current_exe().unwrap());
        let output = child
            .arg("a_file_size_limit_raises_no_signal")
            .env(CHILD, "1")
            .output()
            .unwrap();
        assert!(
            String::from_utf8_lossy(&output.stdout).contains("1 passed"),
            "{output:?}"
        );
        return;
    }
    setrlimit(
        Resource::Fsize,
        Rlimit {
            current: Some(10_000),
            maximum: Some(10_000),
        },
    )
    .unwrap();
    let (store, _dir) = store(SMALL);
    let hashes = fill(&store, 200);
    assert!(
        store
            .get(hashes[199])
            .unwrap_err()
            .to_string()
            .contains("file size limit")
    );
    assert_eq!(store.get(hashes[8]), Ok(code(8, 1000)));
}
