//! Dumps on fatal signals. On a CPU driver, a shader's bad access is a SIGSEGV on a driver thread.

mod handler;

use std::io::{PipeReader, Read};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Once};

use crashtrace_dump::{FaultAddress, Hex, Signal, SignalOrigin, Trigger};
use crashtrace_manifest::Signals;

use super::Cause;
use crate::device::{self, Device};
use crate::{health, log, os, threads};
use handler::{Fault, Message};

/// `earlier_threads` are those that the process had before the device was created.
pub fn watch(device: &Device, earlier_threads: &[u64]) {
    static INSTALL: Once = Once::new();
    if !is_watched(device) {
        return;
    }
    if device.hardware.description.is_cpu {
        // A driver's worker threads may be older than the device, and lavapipe names them.
        let is_worker = |id| os::thread_name(id).is_some_and(|name| name.starts_with("llvmpipe"));
        let is_ours = |id| os::thread_name(id).is_some_and(|name| name.starts_with("crashtrace-"));
        handler::update_driver_threads(&os::thread_ids(), |id| {
            (!earlier_threads.contains(&id) && !is_ours(id)) || is_worker(id)
        });
    }
    INSTALL.call_once(|| match std::io::pipe() {
        Ok((reader, writer)) => {
            if threads::spawn("crashtrace-sig", move || serve(reader)).is_some() {
                handler::install(writer);
            }
        }
        Err(error) => log::warn(format_args!("fatal signals will not be dumped: {error}")),
    });
}

pub fn is_watched(device: &Device) -> bool {
    device.instance.enabled
        && match device.instance.settings.signals {
            Signals::On => true,
            Signals::Auto => device.hardware.description.is_cpu,
            _ => false,
        }
}

/// The thread that does for the handler all that a handler must not do.
fn serve(mut messages: PipeReader) {
    let mut written: Vec<PathBuf> = Vec::new();
    let mut message = [0];
    while messages.read_exact(&mut message).is_ok() {
        health::contain(|| {
            if message[0] == Message::Dump as u8 {
                written = dump(&handler::fault());
            } else {
                for path in written
                    .drain(..)
                    .filter(|path| std::fs::remove_file(path).is_ok())
                {
                    log::warn(format_args!(
                        "the application handled the signal; withdrew {}",
                        path.display()
                    ));
                }
            }
        });
        handler::acknowledge();
    }
}

fn dump(fault: &Fault) -> Vec<PathBuf> {
    let signal = describe(fault);
    let mut devices: Vec<Arc<Device>> = device::all()
        .into_iter()
        .filter(|device| is_watched(device))
        .collect();
    // A crash that follows a loss is only its consequence: the application may free everything
    // then, even under a CPU driver's threads.
    if let Some(lost) = devices.iter().find(|device| device.crashes.is_lost()) {
        lost.crashes.wait_for_dumps();
        return Vec::new();
    }
    let is_busy = |device: &Arc<Device>| !device.queues.pending_ranges().is_empty();
    if signal.origin != SignalOrigin::Application {
        devices.retain(|device| device.hardware.description.is_cpu);
    }
    // Devices share a driver's threads, so any busy one may be the one.
    if signal.origin != SignalOrigin::Application && devices.iter().any(is_busy) {
        devices.retain(is_busy);
    } else {
        devices.truncate(1);
    }
    let cause = Cause {
        trigger: Trigger::Signal,
        detail: Some(signal.name.clone()),
        signal: Some(signal),
        ..Cause::default()
    };
    devices
        .iter()
        .filter_map(|device| super::dump(device, cause.clone()))
        .collect()
}

fn describe(fault: &Fault) -> Signal {
    let module = module_at(fault.instruction);
    let executable = std::env::current_exe()
        .ok()
        .and_then(|path| file_name(&path));
    let in_program = module.is_some() && module == executable;
    let name = match fault.signal {
        libc::SIGSEGV => "SIGSEGV",
        libc::SIGBUS => "SIGBUS",
        libc::SIGILL => "SIGILL",
        _ => "SIGFPE",
    };
    Signal {
        name: name.into(),
        address: fault.address.map(|address| FaultAddress {
            kind: fault.access,
            address: Hex(address),
            precision: 1,
            masked: false,
        }),
        origin: match module {
            _ if !fault.on_driver_thread || in_program => SignalOrigin::Application,
            None => SignalOrigin::Shader,
            Some(_) => SignalOrigin::Driver,
        },
        thread_name: os::thread_name(fault.thread),
        module,
    }
}

/// From the kernel's list, as the dynamic linker's takes a lock that the faulting thread may hold.
fn module_at(address: u64) -> Option<String> {
    let maps = std::fs::read("/proc/self/maps").ok()?;
    String::from_utf8_lossy(&maps).lines().find_map(|line| {
        let (start, end) = line.split_whitespace().next()?.split_once('-')?;
        let range = u64::from_str_radix(start, 16).ok()?..u64::from_str_radix(end, 16).ok()?;
        let path = &line[line.find('/').filter(|_| range.contains(&address))?..];
        // Generated code may lie in a memory file.
        file_name(Path::new(path.trim_end_matches(" (deleted)")))
            .filter(|name| !name.starts_with("memfd:"))
    })
}

fn file_name(path: &Path) -> Option<String> {
    path.file_name()
        .map(|name| name.to_string_lossy().into_owned())
}
