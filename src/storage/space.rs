//! How much a file system can still take.

use std::path::{Path, PathBuf};
use std::time::{Duration, Instant};

use parking_lot::Mutex;

/// Kept free for acknowledgements, DDL and checkpoints, without which a full disk could not drain.
const RESERVE: u64 = 256 << 20;
const FRESH_FOR: Duration = Duration::from_millis(20);

pub struct Space {
    directory: PathBuf,
    last: Mutex<Option<(Instant, u64)>>,
}

impl Space {
    pub fn new(directory: &Path) -> Space {
        Space { directory: directory.to_owned(), last: Mutex::default() }
    }

    /// The free bytes beyond the reserve; 0 if the directory is out of reach. Cheap.
    pub fn available(&self) -> u64 {
        let mut last = self.last.lock();
        match *last {
            Some((checked, bytes)) if checked.elapsed() < FRESH_FOR => bytes,
            _ => {
                let bytes = rustix::fs::statvfs(&self.directory).map_or(0, |stats| {
                    let reserve = RESERVE.min(stats.f_blocks * stats.f_frsize / 4);
                    (stats.f_bavail * stats.f_frsize).saturating_sub(reserve)
                });
                *last = Some((Instant::now(), bytes));
                bytes
            }
        }
    }
}
