//! Row changes go in, wait in a durable queue per listener, and come out in batches.
//!
//! A program embeds the server through [`server`], and adds its own targets through [`listener`].
//! The modules are layers, which `docs/architecture.md` lists in order.

pub mod catalog;
mod cluster;
pub mod connect;
mod dispatch;
pub mod error;
pub mod event;
mod exec;
pub mod format;
pub mod listener;
mod queue;
pub mod server;
mod source;
pub mod sql;
mod state;
mod storage;
pub mod table;
mod wire;
