use std::ffi::c_long;

use libmimalloc_sys::{mi_option_set, mi_option_t};

#[global_allocator]
static ALLOCATOR: mimalloc::MiMalloc = mimalloc::MiMalloc;

/// `mi_option_purge_delay`, which the bindings do not name.
const PURGE_DELAY: mi_option_t = 15;
/// How long freed memory is kept. The default of a second keeps 30 MB more while a backlog passes.
const PURGE_DELAY_MS: c_long = 150;

fn main() -> std::process::ExitCode {
    // SAFETY: the call is only unsound beside other threads, and there are none yet.
    #[allow(unsafe_code)]
    unsafe {
        mi_option_set(PURGE_DELAY, PURGE_DELAY_MS)
    };
    aftercommit::server::main(|_| {})
}
