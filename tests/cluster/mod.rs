//! The journal on a lone server, and clusters of real processes.

mod faults;
pub mod group;
mod history;
mod journal;
mod membership;
mod network;
mod placement;
mod recipe;
