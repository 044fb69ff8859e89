mod executable;

pub use executable::command;

use super::{Listener, Setup};
use crate::error::Result;

pub fn create(_setup: &Setup) -> Result<Box<dyn Listener>> {
    todo!()
}

pub fn redact(_init_params: &str) -> String {
    String::new()
}
