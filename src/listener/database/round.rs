//! One table's net changes, and the steps that they become.

use std::sync::Arc;

use foldhash::HashMap;

use super::set::{Action, Expect, Item, Write};
use super::table::Table;
use crate::event::{Cell, Cells};
use crate::format::value::integer;

pub struct Round {
    pub table: Arc<Table>,
    /// In the order in which their rows first came.
    pub changes: Vec<Change>,
    /// From the hash of a key to its change. Keys that share a hash only end the round early.
    pub by_key: HashMap<u64, usize>,
    /// For a table without a key: how many of the changes `by_key` has.
    pub hashed: usize,
    pub has_delete: bool,
    /// The sequence of the table's last event, in this round or an earlier one.
    pub last_use: u64,
}

/// All that happens to one row.
pub struct Change {
    pub delete: Option<Expect>,
    pub write: Option<Action>,
    pub item: Item,
    pub is_complete: bool,
}

impl Round {
    pub fn new(table: Arc<Table>) -> Round {
        Round { table, changes: Vec::new(), by_key: HashMap::default(), hashed: 0, has_delete: false, last_use: 0 }
    }

    /// Empties the round into one step for each action and set of columns.
    pub fn seal(&mut self, rows: &[u8]) -> Vec<Write> {
        let round = std::mem::replace(self, Round { last_use: self.last_use, ..Round::new(self.table.clone()) });
        let table = &round.table;
        let mut groups: Vec<(Action, Unsent, Vec<Item>)> = Vec::new();
        let mut last_update = None;
        for change in &round.changes {
            for action in change.delete.map(Action::Delete).into_iter().chain(change.write) {
                let unsent = Unsent::of(table, action, change, rows);
                let is_update = !matches!(action, Action::Insert | Action::Delete(_));
                let is_ordered = is_update && table.updates_keep_order() || table.in_order;
                let found = groups.iter().rposition(|group| group.0 == action && group.1 == unsent);
                let at = found.filter(|at| !is_ordered || last_update == Some(*at)).unwrap_or_else(|| {
                    groups.push((action, unsent, Vec::new()));
                    groups.len() - 1
                });
                groups[at].2.push(change.item.clone());
                last_update = if is_ordered { Some(at) } else { last_update };
            }
        }
        let step = |(action, unsent, mut items): (Action, Unsent, Vec<Item>)| {
            if table.has_key() && !table.updates_keep_order() && !matches!(action, Action::Insert | Action::Load) {
                items.sort_by_cached_key(|item| place_in_index(table, &rows[item.old.clone()]));
            }
            let (matched, written) = (matched(table, action, &unsent), written(table, action, &unsent));
            Write { table: table.clone(), action, matched, written, items, culprit: None }
        };
        groups.into_iter().map(step).collect()
    }
}

/// The columns that were not sent, where it matters.
#[derive(Default, PartialEq)]
struct Unsent {
    old: Vec<usize>,
    new: Vec<usize>,
}

impl Unsent {
    fn of(table: &Table, action: Action, change: &Change, rows: &[u8]) -> Unsent {
        let absent = |place: &std::ops::Range<usize>| {
            let cells = Cells::of(&rows[place.clone()]).enumerate();
            cells.filter(|(_, cell)| *cell == Cell::Absent).map(|(column, _)| column).collect()
        };
        let mut unsent = Unsent::default();
        if !change.is_complete && !table.has_key() {
            unsent.old = absent(&change.item.old);
        }
        if !change.is_complete && matches!(action, Action::Update(_) | Action::Move(_)) {
            unsent.new = absent(&change.item.new);
        }
        unsent
    }
}

fn matched(table: &Table, action: Action, unsent: &Unsent) -> Vec<usize> {
    let key = &table.schema.key;
    match action {
        Action::Insert => Vec::new(),
        _ if key.is_empty() => table.inserted.iter().copied().filter(|column| !unsent.old.contains(column)).collect(),
        // An identity that cannot be set must be right already.
        Action::Update(Expect::Present) => {
            let is_fixed = |it: &usize| table.columns[*it].fixed && !key.contains(it) && !unsent.new.contains(it);
            key.iter().copied().chain(table.inserted.iter().copied().filter(is_fixed)).collect()
        }
        _ => key.clone(),
    }
}

fn written(table: &Table, action: Action, unsent: &Unsent) -> Vec<usize> {
    match action {
        Action::Delete(_) => Vec::new(),
        _ => table.inserted.iter().copied().filter(|column| !unsent.new.contains(column)).collect(),
    }
}

/// Near enough to the order of the key's index that neighbours share pages.
fn place_in_index(table: &Table, row: &[u8]) -> (i64, [u8; 16]) {
    let Some(Cell::Text(text)) = Cells::of(row).nth(table.indexed.unwrap_or(table.schema.key[0])) else {
        return Default::default();
    };
    let mut start = [0; 16];
    let length = text.len().min(start.len());
    start[..length].copy_from_slice(&text[..length]);
    (integer(text).unwrap_or(0), start)
}
