//! A panic in the layer costs one feature and one line, never the application. Only a debug build
//! of the layer can be told to panic.
#![cfg(debug_assertions)]

use super::recording::Counter;
use crate::common::{Child, exit_now};
use crate::support::{gpu, logged, lose};

const PLANT: &str = "CRASHTRACE_TEST_PANIC";

#[test]
fn the_application_goes_on_after_a_planted_panic() {
    for part in ["recording", "objects", "submissions"] {
        for mode in ["auto", "sync"] {
            let child = Child::new()
                .validation()
                .set("markers", mode)
                .env(PLANT, part);
            let outcome = child.run(|| {
                let gpu = gpu()?;
                let counter = Counter::new(&gpu)?;
                for _ in 0..3 {
                    gpu.run(|c| {
                        counter.dispatch(c.full_barrier());
                        c.full_barrier().pass(&counter.target, |c| counter.draw(c));
                    })?;
                }
                assert_eq!(counter.count(), 6);
                Ok(())
            });
            assert_eq!(
                logged(outcome.assert_success()).len(),
                1,
                "{part}: {outcome}"
            );
            assert!(
                outcome.dumps.is_empty() && outcome.validation_messages().is_empty(),
                "{part}: {outcome}"
            );
        }
    }
}

#[test]
fn a_loss_after_a_planted_panic_is_dumped_and_says_what_is_missing() {
    for part in ["recording", "objects", "submissions", "analysis"] {
        let outcome = Child::new().lose_after_ms(200).env(PLANT, part).run(|| {
            let gpu = gpu()?;
            lose(&gpu)?;
            exit_now(0)
        });
        let dump = outcome.assert_success().dump();
        // Read afresh, because a failed analysis leaves no report in the file.
        let report = crate::examples::json_report(&dump.path, None);
        assert_eq!(report["trigger"], "device_lost");
        match part {
            "analysis" => assert_eq!(report["suspects"][0]["pipeline"], "store", "{report:#}"),
            _ => {
                assert!(
                    report["missing"].to_string().contains("internal error"),
                    "{part}: {report:#}"
                );
                assert_ne!(
                    report["verdict"]["kind"], "no_command_running",
                    "{part}: {report:#}"
                );
            }
        }
    }
}
