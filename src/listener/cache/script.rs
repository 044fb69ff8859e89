//! Gathers changes as the arguments of `apply.lua`.
//!
//! A call from Lua costs more than the write that it makes, so changes go in runs of one action.
//! Those that gather together run in the order of [`Action`]; a change that this would put before
//! an earlier one to its key starts a new gathering.

use std::hash::BuildHasher;

use foldhash::HashMap;
use foldhash::fast::FixedState;
use redis::Cmd;

use super::map::Claim;

/// Lua unpacks fewer than 8,000 values.
const KEYS_PER_GATHERING: usize = 2000;
/// Redis serves nobody else while a script runs, so one ends with the batch that takes it this far.
const FULL_KEYS: usize = 2000;
const FULL_BYTES: usize = 1 << 20;

#[derive(Clone, Copy, Debug, PartialEq, PartialOrd)]
pub enum Action {
    /// Stores the value if the key is free, and otherwise removes the key.
    Add,
    Put,
    /// Stores the value if the key is there.
    Replace,
    Remove,
}

const ACTION_NAMES: [&str; 4] = ["add", "put", "replace", "remove"];

/// Byte strings, end to end.
#[derive(Default)]
struct Arguments {
    bytes: Vec<u8>,
    ends: Vec<usize>,
}

impl Arguments {
    fn push(&mut self, argument: &[u8]) {
        self.bytes.extend_from_slice(argument);
        self.ends.push(self.bytes.len());
    }

    fn drain_into(&mut self, command: &mut Cmd) {
        let mut start = 0;
        for end in self.ends.drain(..) {
            command.arg(&self.bytes[start..end]);
            start = end;
        }
        self.bytes.clear();
        self.bytes.shrink_to(2 * FULL_BYTES);
    }
}

pub struct Script {
    command: Cmd,
    keys: usize,
    bytes: usize,
    /// The gathering, by action.
    runs: [Arguments; 4],
    /// The gathering's last action for the hash of each key. A collision only ends it early.
    last_actions: HashMap<u64, Action>,
    /// The field of each route's claim.
    claims: HashMap<u64, String>,
    misses: u64,
    /// Entries that this batch merges into, as its changes so far leave them.
    fetched: HashMap<Vec<u8>, Option<Vec<u8>>>,
}

impl Script {
    pub fn new(position_key: &str) -> Script {
        let mut command = redis::cmd("EVAL");
        command.arg(include_str!("apply.lua")).arg(1).arg(position_key);
        let (runs, last_actions, claims, fetched) = Default::default();
        Script { command, keys: 0, bytes: 0, runs, last_actions, claims, misses: 0, fetched }
    }

    pub fn push(&mut self, action: Action, key: &[u8], value: &[u8]) {
        let hash = FixedState::default().hash_one(key);
        let earlier = self.last_actions.insert(hash, action);
        if earlier.is_some_and(|earlier| earlier > action || action == Action::Add)
            || self.runs[action as usize].ends.len() >= 2 * KEYS_PER_GATHERING
        {
            self.end_gathering();
            self.last_actions.insert(hash, action);
        }
        let run = &mut self.runs[action as usize];
        run.push(key);
        if action != Action::Remove {
            run.push(value);
        }
        self.keys += 1;
        self.bytes += key.len() + value.len();
        if let Some(entry) = self.fetched.get_mut(key) {
            let is_stored =
                matches!((action, &entry), (Action::Put, _) | (Action::Add, None) | (Action::Replace, Some(_)));
            *entry = is_stored.then(|| value.to_vec());
        }
    }

    pub fn record(&mut self, route: u64, claim: &Claim) {
        self.claims.entry(route).or_insert_with(|| claim.field());
    }

    pub fn forget(&mut self, claim: &Claim) {
        self.command.arg("forget").arg(1).arg(claim.field());
    }

    /// That the entries are current although the queue has lost this many events.
    pub fn set_lost(&mut self, events: u64) {
        self.command.arg("lost").arg(1).arg(events);
    }

    pub fn count_miss(&mut self) {
        self.misses += 1;
    }

    pub fn set_fetched(&mut self, entries: HashMap<Vec<u8>, Option<Vec<u8>>>) {
        self.fetched = entries;
    }

    pub fn fetched(&self, key: &[u8]) -> Option<&[u8]> {
        self.fetched.get(key)?.as_deref()
    }

    pub fn is_full(&self) -> bool {
        self.keys >= FULL_KEYS || self.bytes >= FULL_BYTES
    }

    /// The command that makes the changes and moves the position, if the epoch and `from` still hold.
    pub fn finish(mut self, epoch: u64, from: u64, to: u64, ttl_seconds: u32) -> Cmd {
        self.end_gathering();
        // Last, because a full Redis lets a script go on once its first write, a removal, has passed.
        for field in self.claims.values() {
            self.command.arg("record").arg(1).arg(field);
        }
        self.command.arg(epoch).arg(from).arg(to).arg(ttl_seconds).arg(self.misses);
        self.command
    }

    fn end_gathering(&mut self) {
        for (name, run) in ACTION_NAMES.iter().zip(&mut self.runs).filter(|(_, run)| !run.ends.is_empty()) {
            self.command.arg(name).arg(run.ends.len());
            run.drain_into(&mut self.command);
        }
        self.last_actions.clear();
    }
}
