//! The peer port, and what members ask of each other.

use std::net::SocketAddr;
use std::sync::Arc;
use std::time::{Duration, Instant};

use openraft::raft::{TransferLeaderRequest, VoteRequest};
use parking_lot::Mutex;
use serde::de::DeserializeOwned;
use serde::{Deserialize, Serialize};
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::Semaphore;
use tokio_util::sync::CancellationToken;

use super::lease::LEASE;
use super::machine::SnapshotMeta;
use super::membership::Enrolment;
use super::raft::{HEARTBEAT, NodeId, Types, Vote};
use super::transport::{ANSWER_TIME, Link, Peer, Receiver, Sender, Transport, broken, within};
use super::{Cluster, Leader, no_quorum};
use crate::catalog::Id;
use crate::error::{Code, Error, Result};
use crate::sql::Name;

/// A link that is silent for this long may be from a machine that is gone.
pub const IDLE_TIME: Duration = Duration::from_mins(10);
/// Connections that have yet to prove the secret. Others wait in the socket's backlog.
const HANDSHAKES_AT_ONCE: usize = 256;
const COMPLAINT_INTERVAL: Duration = Duration::from_secs(10);

pub type StreamHandler = Box<dyn Fn(Link, CancellationToken) + Send + Sync>;

/// The first four take over the link. Each of the rest is answered with a `Result`.
#[derive(Serialize, Deserialize)]
pub enum Request {
    Appends,
    Snapshot { vote: Vote, meta: SnapshotMeta },
    Proposals { term: u64 },
    Stream { term: u64 },
    Vote(VoteRequest<Types>),
    PreVote(VoteRequest<Types>),
    TransferLeader(TransferLeaderRequest<Types>),
    Renew { is_current: bool },
    CommittedCount,
    HasServed,
    Enrol(Enrolment),
    Remove(Name),
    GiveAway { listener: Id, to: Name },
}

impl Cluster {
    pub(super) async fn accept_peers(self: Arc<Self>, listener: TcpListener) {
        let handshakes = Arc::new(Semaphore::new(HANDSHAKES_AT_ONCE));
        let complained = Arc::new(Mutex::new(None));
        while let Ok(permit) = handshakes.clone().acquire_owned().await {
            let (socket, address) = match listener.accept().await {
                Ok(accepted) => accepted,
                Err(cause) => {
                    tracing::warn!("cannot accept a member's connection: {cause}");
                    tokio::time::sleep(LEASE).await;
                    continue;
                }
            };
            let (cluster, complained) = (self.clone(), complained.clone());
            self.spawn(async move {
                let greeted = cluster.greet(socket).await;
                drop(permit);
                match greeted {
                    // The other side tells of a broken link, since it is the one that needs it.
                    Ok((link, from)) => drop(cluster.serve_peer(link, from).await),
                    Err(error) => complain(&complained, address, &error),
                }
            });
        }
    }

    async fn greet(&self, socket: TcpStream) -> Result<(Link, NodeId)> {
        within(ANSWER_TIME, self.transport()?.accept(socket)).await
    }

    async fn serve_peer(&self, mut link: Link, from: NodeId) -> Result<()> {
        loop {
            let request = within(IDLE_TIME, link.reader.receive()).await?;
            let writer = &mut link.writer;
            match request {
                Request::Appends => return self.accept_appends(link).await,
                Request::Snapshot { vote, meta } => return self.accept_snapshot(vote, meta, &mut link).await,
                Request::Proposals { term } => {
                    return tokio::select! {
                        ended = self.accept_proposals(term, &mut link) => ended,
                        () = self.parted_from(from, term) => Ok(()),
                    };
                }
                Request::Stream { term } => {
                    self.stream_handler.wait().await(link, self.tie_to(from, term));
                    return Ok(());
                }
                Request::Vote(vote) => writer.send(&self.raft.vote(vote).await.map_err(broken)).await,
                Request::PreVote(vote) => writer.send(&self.raft.pre_vote(vote).await.map_err(broken)).await,
                Request::TransferLeader(transfer) => {
                    writer.send(&self.raft.handle_transfer_leader(transfer).await.map_err(broken)).await
                }
                Request::Renew { is_current } => writer.send(&self.grant(from, is_current)).await,
                Request::CommittedCount => writer.send(&self.committed_count().await).await,
                Request::HasServed => writer.send(&Ok::<_, Error>(self.has_served())).await,
                Request::Enrol(enrolment) => writer.send(&self.admit(from, &enrolment).await).await,
                Request::Remove(member) => writer.send(&self.retire(&member).await).await,
                Request::GiveAway { listener, to } => writer.send(&self.give_away(listener, &to).await).await,
            }?;
        }
    }

    /// Opens a stream to the handler that `leader` was given with [`Cluster::accept_streams`]. Each
    /// is a connection of its own, and breaks soon after the term ends or the two lose touch.
    pub async fn open_stream<Out, In>(&self, leader: &Leader) -> Result<(Sender<Out>, Receiver<In>)> {
        let link = self.transport()?.open(&self.peer(leader.node)?, &Request::Stream { term: leader.term }).await?;
        Ok(link.into_stream(self.tie_to(leader.node, leader.term)))
    }

    /// Has `handler` serve each stream that another member opens, in a task of its own.
    pub fn accept_streams<Out, In, F>(&self, handler: impl Fn(Sender<Out>, Receiver<In>) -> F + Send + Sync + 'static)
    where
        F: Future<Output = ()> + Send + 'static,
    {
        let server = self.threads.server.clone();
        let handler: StreamHandler = Box::new(move |link, lost| {
            let ((sender, receiver), _context) = (link.into_stream(lost), server.enter());
            server.spawn(handler(sender, receiver));
        });
        assert!(self.stream_handler.set(handler).is_ok(), "streams have one handler");
    }

    /// A token that is cancelled once this member has parted from `node`.
    fn tie_to(&self, node: NodeId, term: u64) -> CancellationToken {
        let lost = self.stopping.child_token();
        let (cluster, guard) = (self.arc(), lost.clone().drop_guard());
        self.spawn(async move {
            guard.token().run_until_cancelled(cluster.parted_from(node, term)).await;
        });
        lost
    }

    /// Resolves a while after the term has ended or `node` was last live, so that last answers get through.
    async fn parted_from(&self, node: NodeId, term: u64) {
        let mut together = Instant::now();
        while together.elapsed() < LEASE / 2 {
            tokio::time::sleep(2 * HEARTBEAT).await;
            if self.current_leader().is_some_and(|leader| leader.term == term) && self.live().contains(&node) {
                together = Instant::now();
            }
        }
    }

    pub(super) async fn call<T: DeserializeOwned>(&self, node: NodeId, request: Request, limit: Duration) -> Result<T> {
        self.transport()?.call(&self.peer(node)?, &request, limit).await
    }

    pub(super) fn transport(&self) -> Result<&Transport> {
        self.transport.as_deref().ok_or_else(no_quorum)
    }

    pub(super) fn peer(&self, node: NodeId) -> Result<Peer> {
        let address = self.membership().get_node(&node).and_then(|found| found.address.clone());
        Ok(Peer { node: Some(node), address: address.ok_or_else(no_quorum)? })
    }
}

/// Tells of a refusal, though not of each of many, nor of a connection that merely broke.
fn complain(last: &Mutex<Option<Instant>>, address: SocketAddr, error: &Error) {
    let mut last = last.lock();
    if error.code != Code::CONNECTION_FAILURE && last.is_none_or(|last| last.elapsed() > COMPLAINT_INTERVAL) {
        *last = Some(Instant::now());
        tracing::warn!("refused a peer at {}: {error}", address.ip());
    }
}
