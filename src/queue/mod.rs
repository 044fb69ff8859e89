//! Events that wait for a listener, in memory and on disk.

use serde::{Deserialize, Serialize};

use crate::error::Error;
use crate::event::{Block, Micros};

/// An event that is set aside, so that the rest can flow.
#[derive(Clone, Debug, Serialize, Deserialize)]
pub struct Parked {
    pub sequence: u64,
    /// The one change, as it was queued.
    pub change: Block,
    pub error: Error,
    pub time: Micros,
}

impl Parked {
    pub fn bytes(&self) -> usize {
        self.change.encoded().len() + self.error.message.len()
    }
}
