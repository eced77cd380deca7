//! The allocator, and keeping what it holds back within a worker's memory limit.
//!
//! mimalloc keeps freed pages for a second, which makes reusing them cheap. Under load that can double resident
//! memory. So they are given back early, but only while the process is near its limit.

use std::time::Duration;

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

#[allow(unsafe_code)]
// SAFETY: this is the declaration in mimalloc.h, and any thread may call it at any time.
unsafe extern "C" {
    safe fn mi_collect(force: bool);
}

/// Watches from a thread of its own. It does nothing where there is no `/proc`.
pub fn hold_to(limit: u64) {
    std::thread::spawn(move || {
        while let Some(resident) = resident_bytes() {
            if resident > limit / 4 * 3 {
                mi_collect(true);
            }
            std::thread::sleep(Duration::from_millis(if resident > limit / 3 { 10 } else { 100 }));
        }
    });
}

pub fn resident_bytes() -> Option<u64> {
    let status = std::fs::read_to_string("/proc/self/status").ok()?;
    Some(status.split_once("VmRSS:")?.1.split_whitespace().next()?.parse::<u64>().ok()? << 10)
}
