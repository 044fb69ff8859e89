//! One Redis and the listener's position in it.
//!
//! The hash `aftercommit:<listener>:<id>` holds `format`, `epoch`, `position`, the counts
//! `duplicates`, `misses` and `lost`, and a field for each [`Claim`].

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use foldhash::HashMap;
use redis::{Cmd, FromRedisValue, RedisResult};
use tokio_util::task::AbortOnDropHandle;

use super::map::{Claim, Map};
use super::script::{Action, Script};
use super::server::{Connection, sort};
use super::settings::Settings;
use crate::connect::postgres::quote_literal;
use crate::connect::{Host, all_failed};
use crate::error::{Code, Error};
use crate::listener::{Failure, Setup};
use crate::sql::Name;

const OWN_KEYS: &str = "aftercommit:";
const KEYS_PER_SCAN: usize = 2000;
const KEYS_PER_FETCH: usize = 50;
/// Past this much in one batch, partial rows remove their entries instead.
const MAX_FETCHED_BYTES: usize = 64 << 20;
const REPORT_PERIOD: Duration = Duration::from_secs(10);

/// Duplicates and misses.
type Counts = (u64, u64);

pub struct Store {
    /// Those that Redis has, and those that this run is about to make.
    pub claims: Vec<Claim>,
    listener: Name,
    host: Host,
    connection: Connection,
    position_key: String,
    epoch: u64,
    ttl_seconds: u32,
    script: Script,
    /// The position after the script that is being built, after the one in flight, and in Redis.
    taken: u64,
    sent: u64,
    confirmed: u64,
    in_flight: Option<AbortOnDropHandle<RedisResult<Counts>>>,
    unreported: Counts,
    reported: Option<Instant>,
}

impl Store {
    /// On the first host that takes writes.
    pub async fn open(server: usize, setup: &Setup, settings: &Settings) -> Result<Store, Failure> {
        let mut failures = Vec::new();
        for host in &settings.servers[server].hosts {
            match Store::open_at(server, host, setup, settings).await {
                Ok(store) => return Ok(store),
                Err(failure) => failures.push(at(host, failure)),
            }
        }
        let error = all_failed(failures.iter().map(|failure| failure.error().clone()).collect());
        let needs_somebody = failures.iter().any(|failure| matches!(failure, Failure::Blocked(_)));
        Err(if needs_somebody { Failure::Blocked(error) } else { Failure::Unavailable(error) })
    }

    async fn open_at(server: usize, host: &Host, setup: &Setup, settings: &Settings) -> Result<Store, Failure> {
        let mut connection = settings.servers[server].connect(host, settings.timeout).await?;
        let position_key = format!("{OWN_KEYS}{}:{}", setup.name, setup.position_key);
        let mut open = redis::cmd("EVAL");
        open.arg(include_str!("open.lua")).arg(1).arg(&position_key).arg(setup.epoch).arg(setup.stored).arg(setup.lost);
        let held: BTreeMap<String, String> = open.query_async(&mut connection.commands).await.map_err(sort)?;
        let number = |field| held.get(field).and_then(|text| text.parse::<u64>().ok());
        let recorded = number("position");
        let position = recorded.unwrap_or(setup.stored);
        let mut store = Store {
            claims: held.keys().filter_map(|field| Claim::of_field(field, server)).collect(),
            listener: setup.name.clone(),
            host: host.clone(),
            connection,
            script: Script::new(&position_key),
            position_key,
            epoch: setup.epoch,
            ttl_seconds: settings.ttl_seconds,
            taken: position,
            sent: position,
            confirmed: position,
            in_flight: None,
            unreported: (0, 0),
            reported: None,
        };
        let refill = format!("CALL SYS.BACKFILL({}, '*') fills it again", quote_literal(setup.name.as_str()));
        let has_lost_more = number("lost").is_some_and(|lost| lost < setup.lost);
        if position < setup.stored || has_lost_more {
            for claim in store.claims.clone() {
                store.clear(&claim.map).await?;
            }
            store.script.set_lost(setup.lost);
            store.end_batch(setup.stored);
            store.flush().await?;
            let cause = if has_lost_more { "missed the events that were purged, and had" } else { "came back with" };
            tracing::warn!("listener {}: Redis at {host} {cause} old entries, now removed. {refill}", setup.name);
        } else if recorded.is_none() && setup.stored > 0 {
            tracing::warn!(
                "listener {}: Redis at {host} is empty or new, and delivery carries on. {refill}",
                setup.name
            );
        }
        Ok(store)
    }

    pub fn script(&mut self) -> &mut Script {
        &mut self.script
    }

    /// Events up to this sequence are to be passed over.
    pub fn taken(&self) -> u64 {
        self.taken
    }

    pub fn confirmed(&self) -> u64 {
        self.confirmed
    }

    pub fn end_batch(&mut self, last_sequence: u64) {
        self.taken = self.taken.max(last_sequence);
        self.script.set_fetched(HashMap::default());
    }

    /// Sends the script once the one before it has been answered. Only between batches.
    pub async fn send(&mut self) -> Result<(), Failure> {
        let command = self.take_script().finish(self.epoch, self.sent, self.taken, self.ttl_seconds);
        self.settle().await?;
        let mut commands = self.connection.commands.clone();
        let reply = tokio::spawn(async move { command.query_async(&mut commands).await });
        (self.in_flight, self.sent) = (Some(AbortOnDropHandle::new(reply)), self.taken);
        // The new task waits on this thread, which building the next script would keep busy.
        tokio::task::yield_now().await;
        Ok(())
    }

    pub async fn flush(&mut self) -> Result<(), Failure> {
        self.send().await?;
        self.settle().await
    }

    pub async fn abandon_script(&mut self) -> Result<(), Failure> {
        self.take_script();
        self.taken = self.sent;
        self.settle().await
    }

    /// Removes a map's entries in many short steps, each fenced, so that Redis goes on serving.
    pub async fn clear(&mut self, map: &Map) -> Result<(), Failure> {
        self.flush().await?;
        let mut cursor = 0;
        loop {
            let mut scan = redis::cmd("SCAN");
            scan.arg(cursor).arg("MATCH").arg(map.pattern()).arg("COUNT").arg(KEYS_PER_SCAN);
            let (next, keys): (u64, Vec<Vec<u8>>) = self.query(&scan).await?;
            for key in keys.iter().filter(|key| map.holds(key) && **key != self.position_key.as_bytes()) {
                self.script.push(Action::Remove, key, &[]);
            }
            cursor = next;
            if cursor == 0 {
                return self.flush().await;
            } else if self.script.is_full() {
                self.send().await?;
            }
        }
    }

    /// Empties a map that its table has left.
    pub async fn release(&mut self, claim: &Claim) -> Result<(), Failure> {
        self.clear(&claim.map).await?;
        self.script.forget(claim);
        self.claims.retain(|other| other != claim);
        let (listener, table, prefix) = (&self.listener, &claim.table, &claim.map.prefix);
        tracing::info!("listener {listener}: {table} has other keys now, so its entries under {prefix} were removed");
        Ok(())
    }

    /// Gives the script these entries, as all earlier batches leave them.
    pub async fn fetch(&mut self, mut keys: Vec<Vec<u8>>) -> Result<(), Failure> {
        if keys.is_empty() {
            return Ok(());
        }
        if self.taken > self.confirmed {
            self.flush().await?;
        }
        keys.sort_unstable();
        keys.dedup();
        let (mut entries, mut bytes) = (HashMap::default(), 0);
        for keys in keys.chunks(KEYS_PER_FETCH) {
            let values: Vec<Option<Vec<u8>>> = match bytes < MAX_FETCHED_BYTES {
                true => self.query(redis::cmd("MGET").arg(keys)).await?,
                false => vec![None; keys.len()],
            };
            bytes += values.iter().flatten().map(Vec::len).sum::<usize>();
            entries.extend(keys.iter().cloned().zip(values));
        }
        self.script.set_fetched(entries);
        Ok(())
    }

    fn take_script(&mut self) -> Script {
        std::mem::replace(&mut self.script, Script::new(&self.position_key))
    }

    async fn query<T: FromRedisValue>(&mut self, command: &Cmd) -> Result<T, Failure> {
        command.query_async(&mut self.connection.commands).await.map_err(|cause| at(&self.host, sort(cause)))
    }

    async fn settle(&mut self) -> Result<(), Failure> {
        let Some(reply) = self.in_flight.take() else { return Ok(()) };
        let reply = reply.await.map_err(|cause| Failure::Unavailable(Error::new(Code::INTERNAL, cause.to_string())))?;
        let (duplicates, misses) = reply.map_err(|cause| at(&self.host, sort(cause)))?;
        self.confirmed = self.sent;
        self.unreported = (self.unreported.0 + duplicates, self.unreported.1 + misses);
        if self.unreported != (0, 0) && self.reported.is_none_or(|reported| reported.elapsed() >= REPORT_PERIOD) {
            let (duplicates, misses) = std::mem::take(&mut self.unreported);
            self.reported = Some(Instant::now());
            tracing::info!(
                "listener {}: {duplicates} inserts found an entry and removed it, and {misses} updates found none to \
                 update. The totals are in the Redis hash {}",
                self.listener,
                self.position_key
            );
        }
        Ok(())
    }
}

fn at(host: &Host, mut failure: Failure) -> Failure {
    let (Failure::Unavailable(error) | Failure::Blocked(error) | Failure::Rejected { error, .. }) = &mut failure;
    let place = format!("Redis at {host}");
    if !error.message.starts_with(&place) {
        *error = error.clone().context(place);
    }
    failure
}
