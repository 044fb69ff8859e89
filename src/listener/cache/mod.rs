//! `CacheSynchronizer`: keeps rows in Redis, as JSON under `map:key`.
//!
//! An entry is current or absent, never stale. Whole batches gather in a script, which Redis runs
//! atomically, and only if it still holds the epoch and the position that the script follows. One
//! script is on its way while the next is built. Redis Cluster is not supported, since a script
//! cannot span its slots.

mod descriptor;
mod entry;
mod script;
mod server;
mod settings;
mod store;

use foldhash::HashMap;

use self::entry::{Layout, Map};
use self::settings::{KEYS, Settings};
use self::store::Store;
use super::{Batch, Event, Failure, Listener, Progress, Resume, Setup, Traits, async_trait};
use crate::error::Result;
use crate::event::Op;
use crate::format::PerRoute;

pub fn create(setup: &Setup) -> Result<Box<dyn Listener>> {
    let settings = Settings::read(setup)?;
    Ok(Box::new(Cache { setup: setup.clone(), settings, layouts: PerRoute::default(), stores: Vec::new() }))
}

pub fn redact(init_params: &str) -> String {
    KEYS.redact(init_params)
}

struct Cache {
    setup: Setup,
    settings: Settings,
    layouts: PerRoute<Layout>,
    /// One for each of the settings' servers. All of them hear of every position.
    stores: Vec<Store>,
}

impl Cache {
    /// Does what a batch needs before its script: empties the maps that it truncates, and fetches the
    /// entries that its partial rows are merged into. Both may be done again after a failure.
    /// Returns the last truncate of each map, which makes the map's earlier events moot.
    async fn prepare(&mut self, events: &[Event]) -> Result<HashMap<Map, u64>, Failure> {
        let mut truncates = HashMap::default();
        let mut wanted = vec![Vec::new(); self.stores.len()];
        for event in events.iter().filter(|event| event.op() == Op::Truncate || entry::is_partial(event)) {
            let layout = self.layouts.try_get(&event.route, |route| Layout::new(route, &self.settings))?;
            if event.sequence <= self.stores[layout.map.server].taken() {
                continue;
            }
            if event.op() == Op::Truncate {
                truncates.insert(layout.map.clone(), event.sequence);
            } else {
                wanted[layout.map.server].extend(layout.key_to_merge(event)?);
            }
        }
        for map in truncates.keys() {
            self.stores[map.server].clear(map).await?;
        }
        for (store, keys) in self.stores.iter_mut().zip(wanted) {
            store.fetch(keys).await?;
        }
        Ok(truncates)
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
        for server in &self.settings.servers {
            self.stores.push(Store::open(server, &self.setup, &self.settings).await?);
        }
        Ok(Resume::Recorded(self.position()))
    }

    async fn process_events(&mut self, Batch { events, .. }: Batch) -> Result<Progress, Failure> {
        let truncates = self.prepare(&events).await?;
        for event in &events {
            let layout = self.layouts.try_get(&event.route, |route| Layout::new(route, &self.settings))?;
            let store = &mut self.stores[layout.map.server];
            let is_moot = truncates.get(&layout.map).is_some_and(|truncate| event.sequence <= *truncate);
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
