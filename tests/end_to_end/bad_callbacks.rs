//! Callbacks that hang, abort or call back in. None of them costs the dump.

use std::sync::Arc;

use anyhow::Result;
use ash::vk;
use crashtrace_scenes::{Gpu, shaders};
use crashtrace_sdk::{Callbacks, Description, DumpStatus};

use crate::common::{Child, Outcome, exit_now};
use crate::support::{connect, gpu, lose, request_dump};

/// Runs a closure as the description callback.
struct OnDescribe<F>(F);

impl<F: Fn(&mut Description) + Send + Sync + 'static> Callbacks for OnDescribe<F> {
    fn describe(&self, description: &mut Description) {
        (self.0)(description)
    }
}

/// Loses the device with `misbehave` as the description callback. The dump must be whole.
fn lose_with(misbehave: fn(&Gpu, &mut Description)) -> Result<()> {
    let gpu = Arc::new(gpu()?);
    let mut crashtrace = connect(&gpu);
    let shared = gpu.clone();
    crashtrace.set_callbacks(OnDescribe(move |description: &mut Description| {
        println!("misbehaving");
        misbehave(&shared, description)
    }));
    lose(&gpu)?;
    exit_now(0)
}

fn assert_whole(outcome: &Outcome) {
    assert!(outcome.stdout.contains("misbehaving"), "{outcome}");
    assert_eq!(outcome.report()["trigger"], "device_lost");
    assert_eq!(outcome.dump().suspects()[0]["pipeline"], "store");
    assert_eq!(outcome.dump().shaders().len(), 1);
}

#[test]
fn a_callback_that_hangs_does_not_cost_the_dump() {
    let outcome = Child::new().lose_after_ms(200).run(|| {
        lose_with(|_, _| {
            loop {
                std::thread::park()
            }
        })
    });
    assert_whole(outcome.assert_success());
    assert!(
        outcome.report()["missing"].to_string().contains("callback"),
        "{:#}",
        outcome.report()
    );
}

#[test]
fn a_callback_that_aborts_or_panics_does_not_cost_the_dump() {
    let child = Child::new().lose_after_ms(200);
    assert_whole(
        child
            .run(|| lose_with(|_, _| std::process::abort()))
            .assert_signal(libc::SIGABRT),
    );
    assert_whole(
        child
            .run(|| lose_with(|_, _| panic!("on purpose")))
            .assert_success(),
    );
}

#[test]
fn a_callback_may_call_vulkan_and_the_sdk() {
    let outcome = Child::new().lose_after_ms(200).run(|| {
        lose_with(|gpu, description| {
            gpu.compute("made in a callback", shaders::BUSY_COMP, &[])
                .unwrap();
            assert_eq!(
                gpu.wait(gpu.fence("never").unwrap()),
                Err(vk::Result::ERROR_DEVICE_LOST)
            );
            assert_eq!(gpu.submit(&[]), Err(vk::Result::ERROR_DEVICE_LOST));
            let mut crashtrace = connect(gpu);
            assert_eq!(crashtrace.request_dump("again"), DumpStatus::Collecting);
            assert_eq!(crashtrace.dump_status(), DumpStatus::Collecting);
            crashtrace.set_callbacks(OnDescribe(|_: &mut Description| {}));
            description.add_value("reached", "the end");
        })
    });
    assert_whole(outcome.assert_success());
    assert_eq!(
        outcome.dump().snapshot().description,
        [("reached".into(), "the end".into())],
        "{outcome}"
    );
}

#[test]
fn a_device_is_destroyed_while_its_callback_still_hangs() {
    let outcome = Child::new().run(|| {
        let gpu = gpu()?;
        let mut crashtrace = connect(&gpu);
        let (release, released) = std::sync::mpsc::channel::<()>();
        let released = std::sync::Mutex::new(released);
        crashtrace.set_callbacks(OnDescribe(move |description: &mut Description| {
            let _ = released.lock().unwrap().recv();
            description.add_attachment("late", &[1; 4096]);
        }));
        request_dump(&gpu)?;
        drop((crashtrace, gpu, release));
        // The callback now returns into a layer whose instance is gone.
        std::thread::sleep(std::time::Duration::from_millis(200));
        Ok(())
    });
    assert!(
        !outcome
            .assert_success()
            .dump()
            .entries
            .contains_key("attachments/late")
    );
}
