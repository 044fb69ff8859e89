//! Start-up, wiring and shutdown.

pub mod http;
