//! Row changes go in, wait in a durable queue per listener, and come out in batches.
//!
//! The modules are layers. Each uses only those that come after it in this list:
//!
//! - [`server`]: start-up, wiring, shutdown and HTTP monitoring
//! - [`wire`]: the PostgreSQL protocol
//! - [`exec`]: runs a statement
//! - [`source`], [`dispatch`]: bring changes in, and take batches out
//! - [`listener`], [`mod@format`]: the targets and their encodings
//! - [`cluster`]: the Raft journal, its members and the placement of primaries
//! - [`state`]: commands, applying them, and checkpoints
//! - [`table`], [`queue`], [`catalog`]: hosted rows, waiting events and definitions
//! - [`sql`], [`storage`], [`connect`]: statements, files and outbound connections
//! - [`event`], [`error`]: what every layer speaks of

pub mod catalog;
pub mod cluster;
pub mod connect;
pub mod dispatch;
pub mod error;
pub mod event;
pub mod exec;
pub mod format;
pub mod listener;
pub mod queue;
pub mod server;
pub mod source;
pub mod sql;
pub mod state;
pub mod storage;
pub mod table;
pub mod wire;
