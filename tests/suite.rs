//! Every integration test, in one binary so that it is linked once.

mod admin;
mod cache;
mod capture;
mod cluster;
mod database;
mod delivery;
mod event_table;
mod hosted;
mod manual;
mod outputs;
mod protocol;
mod stored;
pub mod support;
