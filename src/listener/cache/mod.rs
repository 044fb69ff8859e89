//! `CacheSynchronizer`: keeps rows in Redis, as JSON under `map:key`.
//!
//! An entry is current or absent, never stale. Whole batches gather in a script, which Redis runs
//! atomically, and only if it still holds the epoch and the position that the script follows. One
//! script is on its way while the next is built. Redis Cluster is not supported, since a script
//! cannot span its slots.

mod descriptor;
mod entry;
mod map;
mod script;
mod server;
mod settings;
mod store;

use foldhash::{HashMap, HashSet};

use self::entry::Layout;
use self::map::{Claim, Map};
use self::settings::{KEYS, Settings};
use self::store::Store;
use super::{Batch, Event, Failure, Listener, Progress, Resume, Route, Setup, Traits, async_trait};
use crate::error::{Code, Error, Result};
use crate::event::Op;
use crate::format::PerRoute;

pub fn create(setup: &Setup) -> Result<Box<dyn Listener>> {
    let settings = Settings::read(setup)?;
    let (layouts, claimed, stores) = Default::default();
    Ok(Box::new(Cache { setup: setup.clone(), settings, layouts, claimed, stores }))
}

pub fn redact(init_params: &str) -> String {
    KEYS.redact(init_params)
}

struct Cache {
    setup: Setup,
    settings: Settings,
    layouts: PerRoute<Layout>,
    /// The routes that have been compared with the stores' claims since those last changed.
    claimed: HashSet<u64>,
    /// One for each of the settings' servers. All of them hear of every position.
    stores: Vec<Store>,
}

impl Cache {
    /// Does what a batch needs before its script: empties the maps that it truncates or leaves, and
    /// fetches the entries that its partial rows are merged into. Both may be done again after a failure.
    /// Returns the last event to empty each map, which makes the map's earlier events moot.
    async fn prepare(&mut self, events: &[Event]) -> Result<HashMap<Map, u64>, Failure> {
        let (mut emptied, mut truncated) = (HashMap::default(), HashSet::default());
        let mut wanted = vec![Vec::new(); self.stores.len()];
        for event in events {
            let is_claimed = self.claimed.contains(&event.route.id);
            if is_claimed && event.op() != Op::Truncate && !entry::is_partial(event) {
                continue;
            }
            let layout = self.layouts.try_get(&event.route, |route| Layout::new(route, &self.settings))?;
            let server = layout.claim.map.server;
            if event.sequence <= self.stores[server].taken() {
                continue;
            }
            if event.op() == Op::Truncate {
                emptied.insert(layout.claim.map.clone(), event.sequence);
                truncated.insert(layout.claim.map.clone());
            } else if entry::is_partial(event) {
                wanted[server].extend(layout.key_to_merge(event)?);
            }
            if !is_claimed {
                let claim = layout.claim.clone();
                emptied.extend(self.claim(&event.route, claim).await?.into_iter().map(|map| (map, event.sequence)));
            }
        }
        for map in &truncated {
            self.stores[map.server].clear(map).await?;
        }
        for (store, keys) in self.stores.iter_mut().zip(wanted) {
            store.fetch(keys).await?;
        }
        Ok(emptied)
    }

    /// Empties and returns the maps that the table had under another name, key or `MAP`, since nothing
    /// would keep their entries current.
    async fn claim(&mut self, route: &Route, claim: Claim) -> Result<Vec<Map>, Failure> {
        self.refuse_namesakes(route, &claim)?;
        let mut left = Vec::new();
        for store in &mut self.stores {
            let earlier = store.claims.iter().filter(|it| it.is_of(&route.schema) && it.map != claim.map);
            for earlier in earlier.cloned().collect::<Vec<_>>() {
                store.release(&earlier).await?;
                self.claimed.clear();
                left.push(earlier.map);
            }
        }
        let claims = &mut self.stores[claim.map.server].claims;
        if !claims.contains(&claim) {
            claims.push(claim);
            self.claimed.clear();
        }
        self.claimed.insert(route.id);
        Ok(left)
    }

    /// A descriptor names no schema, so the tables of two could overwrite each other's entries.
    fn refuse_namesakes(&self, route: &Route, Claim { table, map }: &Claim) -> Result<(), Failure> {
        let by_name = self.settings.maps.iter().find(|named| route.clauses.map.as_ref() == Some(&named.prefix));
        let other = self.stores[map.server].claims.iter().find(|other| {
            other.map == *map && !other.is_of(&route.schema) && other.table.name.eq_ignore_ascii_case(&table.name)
        });
        let Some((named, other)) = by_name.zip(other) else { return Ok(()) };
        let message = format!("the tables {} and {table} both have the name of the map {}", other.table, named.name);
        let hint = format!("Give each its map with MAPPINGS FOR {} SOURCE 'schema.table' MAP name.", self.setup.name);
        Err(Failure::Blocked(Error::new(Code::DUPLICATE_OBJECT, message).with_hint(hint)))
    }

    fn position(&self) -> u64 {
        self.stores.iter().map(Store::confirmed).min().unwrap_or(0)
    }
}

#[async_trait]
impl Listener for Cache {
    fn traits(&self) -> Traits {
        self.settings.traits.clone()
    }

    async fn init(&mut self) -> Result<Resume, Failure> {
        for server in 0..self.settings.servers.len() {
            self.stores.push(Store::open(server, &self.setup, &self.settings).await?);
        }
        Ok(Resume::Recorded(self.position()))
    }

    async fn process_events(&mut self, Batch { events, .. }: Batch) -> Result<Progress, Failure> {
        let emptied = self.prepare(&events).await?;
        for event in &events {
            let layout = self.layouts.try_get(&event.route, |route| Layout::new(route, &self.settings))?;
            let store = &mut self.stores[layout.claim.map.server];
            let is_moot = emptied.get(&layout.claim.map).is_some_and(|last| event.sequence <= *last);
            if event.sequence > store.taken() && !is_moot {
                layout.stage(event, store.script())?;
            }
        }
        let last = events.last().map_or(0, |event| event.sequence);
        self.stores.iter_mut().for_each(|store| store.end_batch(last));
        if self.stores.iter_mut().any(|store| store.script().is_full()) {
            for store in &mut self.stores {
                store.send().await?;
            }
        }
        Ok(Progress::Through(self.position()))
    }

    async fn flush(&mut self) -> Result<(), Failure> {
        for store in &mut self.stores {
            store.flush().await?;
        }
        Ok(())
    }

    /// An empty script finds a Redis that has come back with old entries, before any event would.
    async fn idle(&mut self) -> Result<(), Failure> {
        self.flush().await
    }

    async fn recover(&mut self) -> Result<Resume, Failure> {
        for store in &mut self.stores {
            store.abandon_script().await?;
        }
        Ok(Resume::Recorded(self.position()))
    }
}
