//! Starting and stopping a member, and its chores in between.

use std::collections::BTreeMap;
use std::path::Path;
use std::sync::Arc;
use std::sync::atomic::Ordering::Relaxed;
use std::time::{Duration, Instant};

use openraft::LogIdOptionExt;
use openraft::storage::RaftLogStorage;
use tokio::net::TcpListener;
use tokio::time::{sleep, timeout};

use super::journal::Journal;
use super::machine::Machine;
use super::membership::Papers;
use super::outbox::Outbox;
use super::raft::{HEARTBEAT, Node, Raft, settings};
use super::replication::Network;
use super::threads::Threads;
use super::transport::Transport;
use super::{Alarm, Cluster, Config, PATIENCE, POLL, SECRET_VARIABLE, blocking};
use crate::catalog::{Catalog, Member, default_group};
use crate::error::{Code, Error, Result};
use crate::sql::Name;
use crate::state::State;
use crate::storage;

/// How much journal is kept for a member that is behind. Past that it gets a snapshot.
const RETAINED_BYTES: u64 = 512 << 20;
const HAND_OVER_TIME: Duration = Duration::from_secs(2);
const STRONG_SECRET_LENGTH: usize = 16;

fn failed(cause: impl std::fmt::Display) -> Error {
    Error::new(Code::INTERNAL, format!("the journal failed: {cause}"))
}

fn misconfigured(message: impl Into<String>, hint: impl Into<String>) -> Error {
    Error::new(Code::INVALID_PARAMETER, message).with_hint(hint)
}

struct PeerPort {
    listener: TcpListener,
    address: String,
    secret: String,
}

impl PeerPort {
    async fn open(config: &Config) -> Result<Option<PeerPort>> {
        let Some(listen) = &config.peer_listen else { return Ok(None) };
        // One that comes from a file often ends in a line break, on some members and not on others.
        let secret = config.secret.as_deref().unwrap_or_default().trim().to_owned();
        if secret.is_empty() {
            let hint = "Give every member the same long random value, such as one from `openssl rand -hex 32`.";
            return Err(misconfigured(format!("--peer-listen needs {SECRET_VARIABLE}"), hint));
        }
        if secret.len() < STRONG_SECRET_LENGTH {
            tracing::warn!("{SECRET_VARIABLE} is short enough to guess; whoever has it can read and change all data");
        }
        let bound = TcpListener::bind(listen).await;
        let listener = bound.map_err(|cause| Error::from(cause).context(format!("--peer-listen {listen}")))?;
        let local = listener.local_addr()?;
        let address = match &config.peer_advertise {
            Some(address) => address.clone(),
            None if local.ip().is_unspecified() => {
                let message = format!("other members cannot reach this one at {listen}");
                return Err(misconfigured(message, "Add --peer-advertise with this machine's name or address."));
            }
            None if listen.ends_with(":0") => local.to_string(),
            None => listen.clone(),
        };
        Ok(Some(PeerPort { listener, address, secret }))
    }
}

/// Opens this member's files, or makes them for a member of this name.
fn open_files(state: &State, name: Name) -> Result<(Papers, Journal)> {
    let (data_dir, directory) = (state.data_dir(), state.data_dir().join("journal"));
    let papers = match Papers::load(data_dir)? {
        Some(papers) => papers,
        None if state.last_checkpoint().is_some() || has_segments(&directory) => {
            return Err(storage::damaged(&Papers::path(data_dir), "it is missing"));
        }
        None => {
            Journal::create(&directory)?;
            let papers = Papers { node: rand::random(), name, has_joined: false };
            papers.save(data_dir)?;
            papers
        }
    };
    Ok((papers, Journal::open(&directory)?))
}

/// A new journal has only its vote.
fn has_segments(directory: &Path) -> bool {
    directory.read_dir().is_ok_and(|files| files.count() > 1)
}

impl Cluster {
    /// Opens the journal, and founds or joins a cluster if the data directory is new. A lone server
    /// has replayed its journal on return, and a member that joins has caught up. A member that
    /// restarts does not wait for the others.
    pub async fn start(config: Config, state: Arc<State>) -> Result<Arc<Cluster>> {
        let threads = Threads::start(config.peer_listen.is_some())?;
        threads.raft.run(Cluster::open(config, state, threads.clone())).await
    }

    async fn open(config: Config, state: Arc<State>, threads: Threads) -> Result<Arc<Cluster>> {
        let port = PeerPort::open(&config).await?;
        let address = port.as_ref().map(|port| port.address.clone());
        let host = rustix::system::uname().nodename().to_string_lossy().into_owned();
        // Several members may share a host.
        let suffix = address.as_ref().and_then(|address| address.rsplit(':').next()).map(|port| format!("-{port}"));
        let new_name = config.name.clone().unwrap_or_else(|| Name::new(&(host.clone() + &suffix.unwrap_or_default())));
        let files = state.clone();
        let (papers, mut journal) = blocking(move || open_files(&files, new_name)).await?;
        journal.may_write_in_place = !threads.are_apart;
        let name = config.name.unwrap_or_else(|| papers.name.clone());

        let outbox = Arc::<Outbox>::default();
        let mut machine = Machine::new(state.clone(), outbox.clone(), threads.are_apart)?;
        machine.replay(&mut journal).await?;
        let checkpoints = machine.checkpoints.clone();
        let transport = port.as_ref().map(|port| Transport::new(papers.node, state.clone(), &port.secret));
        let transport = transport.transpose()?.map(Arc::new);
        let raft = Raft::new(papers.node, settings(), Network(transport.clone()), journal.clone(), machine).await;
        let raft = raft.map_err(|cause| storage::damaged(state.data_dir(), cause))?;

        let record = Member {
            name: name.clone(),
            groups: config.server_groups.into_iter().chain([default_group()]).collect(),
            node: papers.node,
            host,
            pid: std::process::id(),
            client_address: config.client_address,
            ..Member::default()
        };
        let cluster = Arc::new_cyclic(|this| Cluster {
            this: this.clone(),
            node: papers.node,
            description: Node { name, address },
            metrics: raft.metrics(),
            state,
            threads,
            raft,
            journal,
            checkpoints,
            outbox,
            transport,
            record,
            leader: Default::default(),
            leading_term: Default::default(),
            leases: Default::default(),
            roles: Default::default(),
            has_served: Default::default(),
            is_leaving: Default::default(),
            resigned_term: Default::default(),
            registered: Default::default(),
            defining: Default::default(),
            changing_members: Default::default(),
            importing: Default::default(),
            stream_handler: Default::default(),
            failure: Default::default(),
            stopping: Default::default(),
        });
        let unless_started = cluster.stopping.clone().drop_guard();
        cluster.run(papers, config.join, port.map(|port| port.listener)).await?;
        unless_started.disarm();
        Ok(cluster)
    }

    async fn run(&self, papers: Papers, seeds: Vec<String>, listener: Option<TcpListener>) -> Result<()> {
        if !self.raft.is_initialized().await.map_err(failed)? && seeds.is_empty() {
            self.raft.initialize(BTreeMap::from([(self.node, self.description.clone())])).await.map_err(failed)?;
        }
        // The metrics, which everything here goes by, are empty at first.
        let known = self.raft.with_raft_state(|state| *state.membership_state.effective().log_id());
        let (known, wait) = (known.await.map_err(failed)?, self.raft.wait(None));
        wait.metrics(|metrics| *metrics.membership_config.log_id() >= known, "members").await.map_err(failed)?;
        let members = self.membership().nodes().count();
        if members > 1 && listener.is_none() {
            let message = format!("this data directory belongs to a member of a cluster of {members}");
            return Err(misconfigured(message, format!("Start it with --peer-listen and {SECRET_VARIABLE}.")));
        }
        if self.is_alone() {
            self.check_seeds(&seeds).await?;
        }
        let must_register = !self.is_voter(self.node) || self.membership().voter_ids().eq([self.node]);

        if let Some(listener) = listener {
            self.spawn(self.arc().accept_peers(listener));
        }
        self.spawn(self.arc().follow_leaders());
        self.spawn(self.arc().log_takeovers());
        self.spawn(self.arc().keep_record());
        self.spawn(self.arc().do_chores());
        let cluster = self.arc();
        self.spawn(async move {
            if let Err(error) = cluster.stay_enrolled(papers, seeds).await {
                cluster.failure.set(error).ok();
            }
        });
        tokio::select! {
            error = self.failure() => Err(error),
            _ = self.registered.wait(), if must_register => Ok(()),
            () = async {}, if !must_register => Ok(()),
        }
    }

    /// Keeps the catalog's record of this member true.
    async fn keep_record(self: Arc<Self>) {
        loop {
            let is_true = self.registered.get().is_some_and(|start| {
                self.state.catalog().members.get(self.name()).is_some_and(|found| **found == self.record(*start))
            });
            if !is_true && self.is_enrolled() && self.has_lease() {
                // What fails is tried again.
                if let Ok(start) = self.define(|catalog| Ok(self.register(catalog))).await {
                    self.registered.set(start).ok();
                }
            }
            sleep(if self.registered.initialized() { 2 * HEARTBEAT } else { POLL }).await;
        }
    }

    fn record(&self, start: u64) -> Member {
        let (full_stores, is_leaving) = (self.state.full_stores(), self.is_leaving.load(Relaxed));
        Member { start, full_stores, is_leaving, ..self.record.clone() }
    }

    /// Returns the number of this start.
    fn register(&self, catalog: &mut Catalog) -> u64 {
        if catalog.identity.cluster_id.is_empty() {
            catalog.identity.cluster_id = hex::encode(rand::random::<[u8; 8]>());
            catalog.identity.secret_key = rand::random();
        }
        let former_name = catalog.members.values().find(|member| member.node == self.node).map(|it| it.name.clone());
        if let Some(former_name) = former_name.filter(|name| name != self.name()) {
            catalog.members.remove(&former_name);
        }
        let start = self.registered.get().copied().unwrap_or_else(|| catalog.new_id());
        catalog.members.insert(self.name().clone(), Arc::new(self.record(start)));
        start
    }

    async fn do_chores(self: Arc<Self>) {
        let (mut in_touch, mut voters) = (Instant::now(), 0);
        let mut checkpoint_alarm = Alarm::new(&self, format!("member {}", self.name()), "checkpoint");
        loop {
            if let Err(cause) = self.metrics(|metrics| metrics.running_state.clone()) {
                self.failure.set(failed(cause)).ok();
            }
            if self.has_lease() {
                in_touch = Instant::now();
                let voters_before = std::mem::replace(&mut voters, self.membership().voter_ids().count());
                if voters == 2 && voters_before != 2 {
                    tracing::warn!(
                        "two members alone cannot fail over: if either stops, so do writes. \
                         Add a third, which need not be in any listener's server groups."
                    );
                }
            } else if in_touch.elapsed() > PATIENCE {
                self.outbox.give_up(Instant::now() - PATIENCE);
            }
            self.journal.tend();
            if self.state.wants_checkpoint() {
                self.raft.trigger().snapshot().await.ok();
            }
            match self.checkpoints.trouble.lock().clone() {
                Some(error) => checkpoint_alarm
                    .raise(&self, error.context("its journal grows, since no checkpoint can be written")),
                None => checkpoint_alarm.clear(&self),
            }
            self.trim_journal().await;
            sleep(HEARTBEAT).await;
        }
    }

    /// Drops what a checkpoint covers, though not at once what another member has yet to get.
    async fn trim_journal(&self) {
        let (covered, purged) = self.metrics(|metrics| (metrics.snapshot.next_index(), metrics.purged.next_index()));
        if covered <= purged {
            return;
        }
        let mut keep_from = self.first_needed();
        if keep_from < covered {
            let retained = if self.state.admit([], 2 * RETAINED_BYTES).is_ok() { RETAINED_BYTES } else { 0 };
            keep_from = keep_from.max(self.journal.start_of_last(retained).await.unwrap_or(0));
        }
        if keep_from > purged {
            self.raft.trigger().purge_log(keep_from.min(covered) - 1).await.ok();
        }
    }

    /// Resolves when this member cannot go on, as after `REMOVE_MEMBER`. The server should then stop.
    pub async fn failure(&self) -> Error {
        self.failure.wait().await.clone()
    }

    /// Gives this member's roles and its leadership to others. Stop listeners and sources first.
    pub async fn hand_over(&self) {
        if self.live().len() == 1 || !self.has_lease() || !self.registered.initialized() {
            return;
        }
        self.is_leaving.store(true, Relaxed);
        let handed_over = async {
            self.define(|catalog| Ok(self.register(catalog))).await?;
            self.resign().await;
            Ok::<_, Error>(())
        };
        if !matches!(timeout(HAND_OVER_TIME, handed_over).await, Ok(Ok(()))) {
            tracing::warn!("could not hand over in time; the others will take over when this member's lease ends");
        }
    }

    /// Writes a checkpoint and closes the journal.
    pub async fn shutdown(&self) -> Result<()> {
        let (checkpointed, needed) = (self.metrics(|metrics| metrics.snapshot), self.first_needed());
        self.stopping.cancel();
        self.raft.shutdown().await.map_err(failed)?;
        self.outbox.close();
        self.journal.flush().await;
        if self.journal.committed() > checkpointed.next_index() {
            let covered = self.checkpoints.write().await?.meta.last_log_id;
            if let Some(covered) = covered.filter(|covered| covered.index < needed) {
                self.journal.clone().purge(covered).await?;
            }
        }
        Ok(())
    }
}
