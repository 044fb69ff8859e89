//! Brings changes in from other databases.

pub mod event_table;
pub mod postgres;
