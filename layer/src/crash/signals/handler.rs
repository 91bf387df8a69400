//! The signal handler. It only wakes the dump thread and waits, then passes the signal on as if it
//! had never been installed. All here is async-signal-safe.

use std::ffi::{c_int, c_void};
use std::io::PipeWriter;
use std::os::fd::IntoRawFd;
use std::sync::OnceLock;
use std::sync::atomic::{AtomicBool, AtomicI32, AtomicU32, AtomicU64, Ordering::SeqCst};
use std::{mem, ptr};

use crashtrace_dump::FaultAddressKind;
use libc::{sigaction, siginfo_t};
use parking_lot::Mutex;

use crate::os;

const SIGNALS: [c_int; 4] = [libc::SIGSEGV, libc::SIGBUS, libc::SIGILL, libc::SIGFPE];
/// In steps of a millisecond: a little more than the limit of a dump.
const WAIT_STEPS: u32 = 32_000;

#[derive(Clone, Copy)]
pub enum Message {
    Dump,
    /// The application's handler dealt with the signal, so it was no crash.
    Withdraw,
}

#[derive(Clone, Copy, Default)]
pub struct Fault {
    pub signal: c_int,
    pub address: Option<u64>,
    pub access: FaultAddressKind,
    pub instruction: u64,
    pub thread: u64,
    pub on_driver_thread: bool,
}

static PREVIOUS: [OnceLock<sigaction>; 4] = [const { OnceLock::new() }; 4];
/// A previous handler with SA_RESETHAND has had its one call.
static SPENT: [AtomicBool; 4] = [const { AtomicBool::new(false) }; 4];
static DRIVER_THREADS: [AtomicU64; 512] = [const { AtomicU64::new(0) }; 512];
static OWNER: AtomicU32 = AtomicU32::new(0);
static PIPE: AtomicI32 = AtomicI32::new(-1);
/// The thread that dumps; any other that faults meanwhile waits.
static CLAIMED_BY: AtomicU64 = AtomicU64::new(0);
static DUMP_IS_OVER: AtomicBool = AtomicBool::new(false);
static ACKNOWLEDGED: AtomicBool = AtomicBool::new(false);
/// The application has dealt with a driver thread's fault, as one that watches writes does.
static APPLICATION_RECOVERS: AtomicBool = AtomicBool::new(false);
/// Locked only by the claimant and then by the dump thread, so never contended.
static FAULT: Mutex<Option<Fault>> = Mutex::new(None);

pub fn fault() -> Fault {
    FAULT.lock().unwrap_or_default()
}

pub fn acknowledge() {
    ACKNOWLEDGED.store(true, SeqCst);
}

pub fn update_driver_threads(alive: &[u64], is_new: impl Fn(u64) -> bool) {
    for slot in DRIVER_THREADS
        .iter()
        .filter(|slot| !alive.contains(&slot.load(SeqCst)))
    {
        slot.store(0, SeqCst);
    }
    for id in alive
        .iter()
        .copied()
        .filter(|id| !is_driver_thread(*id) && is_new(*id))
    {
        DRIVER_THREADS
            .iter()
            .find(|slot| slot.compare_exchange(0, id, SeqCst, SeqCst).is_ok());
    }
}

fn is_driver_thread(id: u64) -> bool {
    DRIVER_THREADS.iter().any(|slot| slot.load(SeqCst) == id)
}

pub fn install(pipe: PipeWriter) {
    OWNER.store(std::process::id(), SeqCst);
    PIPE.store(pipe.into_raw_fd(), SeqCst);
    for (signal, saved) in SIGNALS.into_iter().zip(&PREVIOUS) {
        // SAFETY: zeroes are a valid `sigaction`, and the library is never unloaded.
        unsafe {
            let mut previous: sigaction = mem::zeroed();
            libc::sigaction(signal, ptr::null(), &mut previous);
            saved.get_or_init(|| previous);
            // With the previous handler's mask and flags, so that it runs as it expects to.
            let stack = if has_handler(&previous) {
                0
            } else {
                libc::SA_ONSTACK
            };
            let ours = sigaction {
                sa_sigaction: on_signal as *const () as usize,
                sa_flags: previous.sa_flags & !libc::SA_RESETHAND | libc::SA_SIGINFO | stack,
                ..previous
            };
            libc::sigaction(signal, &ours, ptr::null_mut());
        }
    }
}

fn has_handler(action: &sigaction) -> bool {
    ![libc::SIG_DFL, libc::SIG_IGN].contains(&action.sa_sigaction)
}

unsafe extern "C" fn on_signal(signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    let Some(index) = SIGNALS.iter().position(|known| *known == signal) else {
        return;
    };
    let Some(previous) = PREVIOUS[index].get() else {
        return;
    };
    // SAFETY: the kernel passes a valid info and context, which the previous handler gets unchanged.
    unsafe {
        let errno = *libc::__errno_location();
        // A signal that a process sent is no fault, and a forked child has no dump thread.
        let is_fault = (*info).si_code > 0;
        let fault = (is_fault && OWNER.load(SeqCst) == std::process::id())
            .then(|| read_fault(signal, &*info, &*context.cast()));
        let is_spent =
            previous.sa_flags & libc::SA_RESETHAND != 0 && SPENT[index].swap(true, SeqCst);

        if !has_handler(previous) || is_spent {
            if is_fault || previous.sa_sigaction != libc::SIG_IGN {
                fault.inspect(|fault| _ = dump_once(fault));
                // On return the instruction faults again, now with the default action.
                libc::signal(signal, libc::SIG_DFL);
                if !is_fault {
                    libc::raise(signal);
                }
            }
        } else {
            // The application's handler may never return, so a driver's fault is dumped before it.
            let is_drivers =
                |fault: &Fault| fault.on_driver_thread && !APPLICATION_RECOVERS.load(SeqCst);
            let dumped_here = fault
                .filter(is_drivers)
                .is_some_and(|fault| dump_once(&fault));
            let installed = installed_handler(signal);
            *libc::__errno_location() = errno;
            call(previous, signal, info, context);
            // A handler that gives up restores the default action or the handler that it once
            // replaced, and returns. One that carries on may have to install itself anew.
            let gave_up = match installed_handler(signal) {
                libc::SIG_DFL | libc::SIG_IGN => true,
                now if now == previous.sa_sigaction => false,
                now => now != installed || SPENT[index].load(SeqCst),
            };
            if gave_up {
                fault.inspect(|fault| _ = dump_once(fault));
            } else if dumped_here {
                APPLICATION_RECOVERS.store(true, SeqCst);
                ask(Message::Withdraw);
                DUMP_IS_OVER.store(false, SeqCst);
                CLAIMED_BY.store(0, SeqCst);
            }
        }
        *libc::__errno_location() = errno;
    }
}

unsafe fn call(previous: &sigaction, signal: c_int, info: *mut siginfo_t, context: *mut c_void) {
    // SAFETY: the flag says which type the handler has.
    unsafe {
        if previous.sa_flags & libc::SA_SIGINFO != 0 {
            mem::transmute::<usize, unsafe extern "C" fn(c_int, *mut siginfo_t, *mut c_void)>(
                previous.sa_sigaction,
            )(signal, info, context);
        } else {
            mem::transmute::<usize, unsafe extern "C" fn(c_int)>(previous.sa_sigaction)(signal);
        }
    }
}

fn installed_handler(signal: c_int) -> libc::sighandler_t {
    // SAFETY: zeroes are a valid `sigaction`, and this only reads the action.
    unsafe {
        let mut current: sigaction = mem::zeroed();
        libc::sigaction(signal, ptr::null(), &mut current);
        current.sa_sigaction
    }
}

fn read_fault(signal: c_int, info: &siginfo_t, context: &libc::ucontext_t) -> Fault {
    let is_access =
        matches!(signal, libc::SIGSEGV | libc::SIGBUS) && info.si_code != libc::SI_KERNEL;
    let (instruction, access) = read_registers(context);
    let thread = os::thread_id();
    // SAFETY: these signals carry an address.
    let address = is_access.then(|| unsafe { info.si_addr() } as u64);
    Fault {
        signal,
        address,
        access,
        instruction,
        thread,
        on_driver_thread: is_driver_thread(thread),
    }
}

#[cfg(any(target_arch = "x86_64", target_arch = "x86"))]
fn read_registers(context: &libc::ucontext_t) -> (u64, FaultAddressKind) {
    #[cfg(target_arch = "x86")]
    use libc::REG_EIP as INSTRUCTION;
    #[cfg(target_arch = "x86_64")]
    use libc::REG_RIP as INSTRUCTION;
    const WRITE: libc::greg_t = 1 << 1;
    const FETCH: libc::greg_t = 1 << 4;
    let registers = &context.uc_mcontext.gregs;
    let access = match registers[libc::REG_ERR as usize] {
        code if code & FETCH != 0 => FaultAddressKind::Execute,
        code if code & WRITE != 0 => FaultAddressKind::Write,
        _ => FaultAddressKind::Read,
    };
    (registers[INSTRUCTION as usize] as usize as u64, access)
}

#[cfg(target_arch = "aarch64")]
fn read_registers(context: &libc::ucontext_t) -> (u64, FaultAddressKind) {
    (context.uc_mcontext.pc, FaultAddressKind::Access)
}

#[cfg(not(any(target_arch = "x86_64", target_arch = "x86", target_arch = "aarch64")))]
fn read_registers(_: &libc::ucontext_t) -> (u64, FaultAddressKind) {
    (0, FaultAddressKind::Access)
}

/// Says whether this call was the one that dumped.
fn dump_once(fault: &Fault) -> bool {
    match CLAIMED_BY.compare_exchange(0, fault.thread, SeqCst, SeqCst) {
        Ok(_) => {
            *FAULT.lock() = Some(*fault);
            ask(Message::Dump);
            DUMP_IS_OVER.store(true, SeqCst);
            true
        }
        Err(_) => {
            wait_until(|| DUMP_IS_OVER.load(SeqCst) || CLAIMED_BY.load(SeqCst) == 0);
            false
        }
    }
}

fn ask(message: Message) {
    ACKNOWLEDGED.store(false, SeqCst);
    // SAFETY: one readable byte, to a descriptor that is never closed.
    if unsafe { libc::write(PIPE.load(SeqCst), [message as u8].as_ptr().cast(), 1) } == 1 {
        wait_until(|| ACKNOWLEDGED.load(SeqCst));
    }
}

fn wait_until(condition: impl Fn() -> bool) {
    let step = libc::timespec {
        tv_sec: 0,
        tv_nsec: 1_000_000,
    };
    for _ in (0..WAIT_STEPS).take_while(|_| !condition()) {
        // SAFETY: a valid duration, and the remainder is not wanted.
        unsafe { libc::nanosleep(&step, ptr::null_mut()) };
    }
}
