//! Raft's messages over the transport: both ends of replication and of snapshots, and votes.

use std::sync::Arc;
use std::sync::atomic::AtomicUsize;
use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use bytes::Bytes;
use futures::future::BoxFuture;
use futures::stream::{self, BoxStream};
use futures::{FutureExt, Stream, StreamExt};
use openraft::errors::{RPCError, ReplicationClosed, StreamingError, Unreachable};
use openraft::network::RPCOption;
use openraft::raft::{
    AppendEntriesRequest, AppendResult, SnapshotResponse, StreamAppendResult, TransferLeaderRequest,
    TransferLeaderResponse, VoteRequest, VoteResponse,
};
use openraft::{LogIdOptionExt, RaftNetworkFactory, RaftNetworkV2};
use serde::de::DeserializeOwned;
use tokio::sync::mpsc;

use super::machine::{Image, Snapshot, SnapshotMeta};
use super::peers::{IDLE_TIME, Request};
use super::raft::{Node, NodeId, Types, Vote, weight};
use super::transport::{ANSWER_TIME, Link, Peer, Transport, broken, transfer_time, within};
use super::{Cluster, blocking};
use crate::error::{Error, Result};

/// Requests that may be under way to one member, each of about a megabyte at most.
const WINDOW: usize = 8;
/// A member takes no more than this before it has applied what is committed.
const UNAPPLIED_BYTES: usize = 4 << 20;
const CHUNK_TIME: Duration = Duration::from_secs(15);
const INSTALL_TIME: Duration = Duration::from_mins(10);

type Append = AppendEntriesRequest<Types>;
type Rpc<T> = Result<T, RPCError<Types>>;

fn request_bytes(request: &Append) -> usize {
    request.entries.iter().map(weight).sum()
}

fn unreachable(error: Error) -> RPCError<Types> {
    RPCError::Unreachable(Unreachable::new(&error))
}

/// Without a transport, the server has no peer port.
pub struct Network(pub Option<Arc<Transport>>);

impl RaftNetworkFactory<Types> for Network {
    type Network = Client;

    async fn new_client(&mut self, node: NodeId, Node { address, .. }: &Node) -> Client {
        let peer = address.clone().map(|address| Peer { node: Some(node), address });
        Client { route: self.0.clone().zip(peer), link: None, unconfirmed: AtomicUsize::new(0) }
    }
}

pub struct Client {
    route: Option<(Arc<Transport>, Peer)>,
    /// For appends, kept from one stream to the next: each heartbeat is a stream.
    link: Option<Link>,
    /// Requests on `link` that have not succeeded. A stream that leaves any has spoilt it.
    unconfirmed: AtomicUsize,
}

impl Client {
    fn route(&self) -> Result<&(Arc<Transport>, Peer)> {
        self.route.as_ref().ok_or_else(|| broken("it has no peer port"))
    }

    async fn open(&self, request: Request) -> Result<Link> {
        let (transport, peer) = self.route()?;
        transport.open(peer, &request).await
    }

    async fn call<T: DeserializeOwned>(&self, request: Request) -> Rpc<T> {
        let (transport, peer) = self.route().map_err(unreachable)?;
        transport.call(peer, &request, ANSWER_TIME).await.map_err(unreachable)
    }

    async fn pipeline<'s>(
        &'s mut self,
        mut requests: impl Stream<Item = Append> + Send + Unpin + 'static,
    ) -> Rpc<BoxStream<'s, Rpc<AppendResult<Types>>>> {
        let link = match self.link.take().filter(|_| self.unconfirmed.load(Relaxed) == 0) {
            Some(link) => link,
            None => self.open(Request::Appends).await.map_err(unreachable)?,
        };
        let (Link { writer, reader }, unconfirmed) = (self.link.insert(link), &self.unconfirmed);
        unconfirmed.store(0, Relaxed);
        let (expect, expected) = mpsc::channel(WINDOW);
        // A request that cannot be sent shows as an answer that does not come.
        let sending = async move {
            while let Some(request) = requests.next().await {
                let limit = transfer_time(request_bytes(&request));
                unconfirmed.fetch_add(1, Relaxed);
                expect.send(limit).await.ok()?;
                within(limit, writer.send(&request)).await.ok()?;
            }
            None
        };
        let answers = stream::unfold((reader, expected), move |(reader, mut expected)| async move {
            let answer = within(expected.recv().await?, reader.receive::<StreamAppendResult<Types>>()).await;
            match answer {
                Ok(Ok(_)) => drop(unconfirmed.fetch_sub(1, Relaxed)),
                _ => expected.close(),
            }
            Some((answer.map(|answer| answer.map_err(Into::into)).map_err(unreachable), (reader, expected)))
        });
        Ok(stream::select(answers, sending.into_stream().filter_map(std::future::ready)).boxed())
    }

    async fn send_snapshot(&self, vote: Vote, snapshot: Snapshot) -> Result<SnapshotResponse<Types>> {
        let Image::Stored(checkpoint) = snapshot.snapshot else { unreachable!("only stored snapshots are offered") };
        let mut link = self.open(Request::Snapshot { vote, meta: snapshot.meta }).await?;
        let mut chunks = blocking(|| checkpoint.export()).await;
        loop {
            let chunk;
            (chunk, chunks) = blocking(move || (chunks.next(), chunks)).await;
            let chunk = chunk.transpose().inspect_err(|error| tracing::error!("cannot send a snapshot: {error}"))?;
            within(CHUNK_TIME, link.writer.send(&chunk)).await?;
            if chunk.is_none() {
                return within(INSTALL_TIME, link.reader.receive()).await;
            }
        }
    }
}

impl RaftNetworkV2<Types> for Client {
    type SnapshotData = Image;

    async fn append_entries(&mut self, request: Append, _: RPCOption) -> Rpc<AppendResult<Types>> {
        let answer = self.pipeline(stream::iter([request])).await?.next().await;
        answer.expect("each request is answered")
    }

    fn stream_append<'s, S>(
        &'s mut self,
        requests: S,
        _: RPCOption,
    ) -> BoxFuture<'s, Rpc<BoxStream<'s, Rpc<AppendResult<Types>>>>>
    where
        S: Stream<Item = Append> + Send + Unpin + 'static,
    {
        self.pipeline(requests).boxed()
    }

    async fn vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Rpc<VoteResponse<Types>> {
        self.call(Request::Vote(request)).await
    }

    async fn pre_vote(&mut self, request: VoteRequest<Types>, _: RPCOption) -> Rpc<VoteResponse<Types>> {
        self.call(Request::PreVote(request)).await
    }

    async fn transfer_leader(
        &mut self,
        request: TransferLeaderRequest<Types>,
        _: RPCOption,
    ) -> Rpc<TransferLeaderResponse<Types>> {
        self.call(Request::TransferLeader(request)).await
    }

    async fn full_snapshot(
        &mut self,
        vote: Vote,
        snapshot: Snapshot,
        cancel: impl Future<Output = ReplicationClosed> + Send + 'static,
        _: RPCOption,
    ) -> Result<SnapshotResponse<Types>, StreamingError<Types>> {
        tokio::select! {
            sent = self.send_snapshot(vote, snapshot) => sent.map_err(|error| Unreachable::new(&error).into()),
            closed = cancel => Err(closed.into()),
        }
    }
}

impl Cluster {
    pub(super) async fn accept_appends(&self, Link { mut writer, reader }: Link) -> Result<()> {
        let requests = stream::unfold((reader, self.arc(), 0), |(mut reader, cluster, mut bytes)| async move {
            let request: Append = within(IDLE_TIME, reader.receive()).await.ok()?;
            // openraft loads all that it has to apply at once.
            if bytes > UNAPPLIED_BYTES {
                let committed = cluster.metrics(|metrics| metrics.local_committed.next_index());
                cluster.await_applied(committed).await;
                bytes = 0;
            }
            bytes += request_bytes(&request);
            Some((request, (reader, cluster, bytes)))
        });
        let mut answers = self.raft.stream_append(requests).boxed();
        while let Some(Ok(answer)) = answers.next().await {
            writer.send::<StreamAppendResult<Types>>(&answer.map_err(Into::into)).await?;
        }
        Ok(())
    }

    pub(super) async fn accept_snapshot(&self, vote: Vote, meta: SnapshotMeta, link: &mut Link) -> Result<()> {
        let _turn = self.importing.lock().await;
        tracing::info!("catching up from a snapshot of the leader's data");
        let received = async {
            let state = self.state.clone();
            let mut import = blocking(move || state.import()).await?;
            while let Some(chunk) = within(CHUNK_TIME, link.reader.receive::<Option<Bytes>>()).await? {
                import = blocking(move || import.write(&chunk).map(|()| import)).await?;
            }
            Ok(Image::Received(import))
        };
        let snapshot = received.await.inspect_err(|error: &Error| tracing::warn!("the snapshot broke off: {error}"))?;
        let answer = self.raft.install_full_snapshot(vote, Snapshot { meta, snapshot }).await.map_err(broken)?;
        link.writer.send(&answer).await
    }
}
