//! Takes batches out of the queues and gives them to listeners.

pub mod control;

use std::sync::Arc;

use tokio_util::sync::CancellationToken;

use crate::cluster::Cluster;
use crate::listener::Classes;

/// Runs the listeners of which this member is the primary, until `shutdown`.
pub async fn run(_cluster: Arc<Cluster>, _classes: Classes, _shutdown: CancellationToken) {}
