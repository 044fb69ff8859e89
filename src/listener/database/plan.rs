//! Folds events into steps that leave the target as the events would, taken one by one.
//!
//! Events gather in *rounds*. A round holds the net change of each row, and is sealed into steps in
//! this order: deletes from tables that nothing references; updates and then inserts, parents first;
//! deletes from referenced tables, children first. An event that could not move to its place in that
//! order seals the round and opens the next:
//!
//! | The table has | What ends a round |
//! |---|---|
//! | a key | a change that cannot be merged with the row's last, such as one that follows a key change |
//! | no key | an update or delete of a row that the round writes |
//! | another unique index | a row's second change to what it reads; if referenced, a write after a delete |
//! | children that cascade | a write to any linked table after a delete |
//! | a cycle of foreign keys | any other table or action |
//! | triggers | every event but copied rows |
//!
//! A round is one table's, or that of all the tables that foreign keys tie. Values that are folded
//! away never reach the target, so its `CHECK` constraints do not see them.

use std::collections::hash_map::Entry;
use std::hash::{BuildHasher, Hash, Hasher};
use std::ops::Range;
use std::sync::Arc;

use foldhash::HashMap;
use foldhash::quality::RandomState;

use super::intent::{Intent, intents};
use super::round::{Change, Round};
use super::set::{Action, Culprit, Expect, Item, Set, Step, Truncate};
use super::table::Table;
use crate::event::{Cell, Cells, Op, RowBuilder, TableName};
use crate::listener::{Event, Failure};

/// What a change and a step count for beside their rows, in bytes.
const CHANGE_WEIGHT: usize = 64;
const STEP_WEIGHT: usize = 1024;

#[derive(Default)]
pub struct Planner {
    rows: Vec<u8>,
    steps: Vec<Step>,
    changes: usize,
    /// One for each table of the target.
    rounds: Vec<Round>,
    places: HashMap<TableName, usize>,
    /// The rounds that hold changes.
    open: Vec<usize>,
    /// What the tied tables' round consists of, if it may hold nothing else.
    run: Option<(usize, Action)>,
    /// The tied tables' round holds a delete that changes other rows.
    cascading: bool,
    hasher: RandomState,
}

impl Planner {
    /// Roughly the memory that it holds, and the work that it is for the target.
    pub fn weight(&self) -> usize {
        self.rows.len() + self.changes * CHANGE_WEIGHT + self.steps.len() * STEP_WEIGHT
    }

    /// The sequence of the last event for a table, or 0.
    pub fn last_use(&self, table: &TableName) -> u64 {
        self.places.get(table).map_or(0, |&place| self.rounds[place].last_use)
    }

    /// Where a table's round is, to pass to [`Planner::add`].
    pub fn place(&mut self, table: &Arc<Table>) -> usize {
        *self.places.entry(table.name.clone()).or_insert_with(|| {
            self.rounds.push(Round::new(table.clone()));
            self.rounds.len() - 1
        })
    }

    pub fn add(&mut self, place: usize, table: &Arc<Table>, event: &Event, careful: bool) -> Result<(), Failure> {
        if !Arc::ptr_eq(&self.rounds[place].table, table) {
            if !self.rounds[place].changes.is_empty() {
                self.seal_all(None);
            }
            self.rounds[place].table = table.clone();
        }
        let culprit = careful.then(|| Culprit::of(event));
        match event.op() {
            Op::Reshape => return Ok(()),
            Op::Truncate => self.truncate(table, culprit),
            _ => intents(table, event, |intent| {
                self.add_intent(place, table, intent);
                if careful {
                    self.seal_all(culprit.as_ref());
                }
            })?,
        }
        self.rounds[place].last_use = event.sequence;
        Ok(())
    }

    /// Takes all that was added.
    pub fn take(&mut self) -> Set {
        self.seal_all(None);
        self.changes = 0;
        // The next set is likely to be like this one, and would otherwise copy its rows as it grows.
        let next = Vec::with_capacity(self.rows.len().min(super::synchronizer::FULL));
        Set { rows: std::mem::replace(&mut self.rows, next), steps: std::mem::take(&mut self.steps), ..Set::default() }
    }

    fn truncate(&mut self, table: &Arc<Table>, culprit: Option<Culprit>) {
        self.seal_all(None);
        match self.steps.last_mut() {
            Some(Step::Truncate(Truncate { tables, .. })) if tables.iter().any(|it| it.name == table.name) => {}
            Some(Step::Truncate(Truncate { tables, .. })) if tables[0].replica == table.replica => {
                tables.push(table.clone())
            }
            _ => self.steps.push(Step::Truncate(Truncate { tables: vec![table.clone()], culprit })),
        }
    }

    fn add_intent(&mut self, place: usize, table: &Table, intent: Intent<'_>) {
        let is_delete = matches!(intent.action, Action::Delete(_));
        let is_move = matches!(intent.action, Action::Move(_));
        let run = (table.in_order || is_move && table.links.referenced).then_some((place, intent.action));
        self.make_way(place, table, intent.action, run);
        if !table.has_key() {
            self.add_keyless(place, table, intent);
        } else if is_move {
            let keys = [intent.old, intent.new].map(|row| self.hash_key(table, row));
            if keys.iter().any(|key| self.rounds[place].by_key.contains_key(key)) {
                self.seal(place);
            }
            let at = self.push(place, intent);
            self.rounds[place].by_key.extend(keys.map(|key| (key, at)));
        } else {
            self.add_keyed(place, table, intent);
        }
        self.rounds[place].has_delete |= is_delete;
        if table.is_tied() {
            self.run = run;
            self.cascading |= is_delete && table.links.cascades;
        }
    }

    /// Seals the rounds that hold changes to other rows which this one must not overtake.
    fn make_way(&mut self, place: usize, table: &Table, action: Action, run: Option<(usize, Action)>) {
        let is_write = !matches!(action, Action::Delete(_));
        let follows_triggers = self.run.is_some_and(|(place, _)| self.rounds[place].table.has_triggers);
        if (table.has_triggers || follows_triggers) && (self.run != run || action != Action::Load) {
            self.seal_all(None);
        } else if table.is_tied() {
            let needs_freed_value =
                self.rounds[place].has_delete && table.links.referenced && table.other_unique.is_some();
            if self.run != run || is_write && (self.cascading || needs_freed_value) {
                self.seal(place);
            }
        }
    }

    fn add_keyed(&mut self, place: usize, table: &Table, intent: Intent<'_>) {
        let key = self.hash_key(table, intent.old);
        let round = &mut self.rounds[place];
        match round.by_key.entry(key) {
            Entry::Vacant(vacant) => drop(vacant.insert(round.changes.len())),
            Entry::Occupied(earlier) => {
                if fold(table, &mut round.changes[*earlier.get()], intent, &mut self.rows) {
                    return;
                }
                self.seal(place);
                self.rounds[place].by_key.insert(key, 0);
            }
        }
        self.push(place, intent);
    }

    /// Such a row is known by all of its values.
    fn add_keyless(&mut self, place: usize, table: &Table, intent: Intent<'_>) {
        let round = &mut self.rounds[place];
        if intent.action != Action::Insert {
            // Rows are hashed only once something is looking for them.
            for change in round.changes[round.hashed..].iter().filter(|change| change.write.is_some()) {
                round.by_key.insert(self.hasher.hash_one(&self.rows[change.item.new.clone()]), 0);
            }
            round.hashed = round.changes.len();
            let is_written = match intent.is_complete && table.inserted.len() == table.columns.len() {
                true => round.by_key.contains_key(&self.hasher.hash_one(intent.old)),
                false => !round.by_key.is_empty(),
            };
            if is_written {
                self.seal(place);
            }
        }
        self.push(place, intent);
    }

    fn push(&mut self, place: usize, intent: Intent<'_>) -> usize {
        let old = append(&mut self.rows, intent.old);
        let new =
            if matches!(intent.action, Action::Move(_)) { append(&mut self.rows, intent.new) } else { old.clone() };
        let (delete, write) = match intent.action {
            Action::Delete(expect) => (Some(expect), None),
            action => (None, Some(action)),
        };
        let changes = &mut self.rounds[place].changes;
        if changes.is_empty() {
            self.open.push(place);
        }
        changes.push(Change { delete, write, item: Item { old, new }, is_complete: intent.is_complete });
        self.changes += 1;
        changes.len() - 1
    }

    fn hash_key(&self, table: &Table, row: &[u8]) -> u64 {
        let mut hasher = self.hasher.build_hasher();
        table.schema.key.iter().for_each(|&column| Cells::of(row).nth(column).hash(&mut hasher));
        hasher.finish()
    }

    /// Seals a table's round, and with it those of the tables that it is tied to.
    fn seal(&mut self, place: usize) {
        if self.rounds[place].table.is_tied() {
            let tied = self.open.extract_if(.., |open| self.rounds[*open].table.is_tied()).collect();
            (self.run, self.cascading) = (None, false);
            self.seal_these(tied, None);
        } else {
            self.open.retain(|open| *open != place);
            self.seal_these(vec![place], None);
        }
    }

    fn seal_all(&mut self, culprit: Option<&Culprit>) {
        let open = std::mem::take(&mut self.open);
        (self.run, self.cascading) = (None, false);
        self.seal_these(open, culprit);
    }

    fn seal_these(&mut self, places: Vec<usize>, culprit: Option<&Culprit>) {
        let mut writes: Vec<_> = places.into_iter().flat_map(|place| self.rounds[place].seal(&self.rows)).collect();
        writes.sort_by_key(|write| {
            let (depth, referenced) = (i64::from(write.table.links.depth), write.table.links.referenced);
            match write.action {
                Action::Delete(_) if referenced => (2, -depth, false),
                Action::Delete(_) => (0, 0, false),
                action => (1, depth, action == Action::Insert),
            }
        });
        writes.iter_mut().for_each(|write| write.culprit = culprit.cloned());
        self.steps.extend(writes.into_iter().map(Step::Write));
    }
}

/// Merges a row's next change into its last. Returns false, having changed nothing, if it cannot.
fn fold(table: &Table, earlier: &mut Change, next: Intent<'_>, rows: &mut Vec<u8>) -> bool {
    let earlier_row = &rows[earlier.item.new.clone()];
    let agree = |columns: &[usize]| {
        let cell = |row, column: &usize| Cells::of(row).nth(*column);
        columns.iter().all(|it| cell(next.new, it) == Some(Cell::Absent) || cell(next.new, it) == cell(earlier_row, it))
    };
    // A referenced row is written first and deleted last, and any other the other way round.
    let is_final = earlier.delete.is_some() && table.links.referenced;
    if table.in_order || is_final || matches!(earlier.write, Some(Action::Move(_))) || !agree(&table.schema.key) {
        return false;
    }
    let write = match (earlier.write, next.action) {
        (_, Action::Delete(_)) if table.links.referenced => {
            earlier.delete = Some(Expect::Any);
            return true;
        }
        (write, Action::Delete(_)) => {
            earlier.delete.get_or_insert(match write {
                Some(Action::Insert) => Expect::Missing,
                Some(Action::Update(expect)) => expect,
                _ => Expect::Any,
            });
            earlier.write = None;
            return true;
        }
        (None, Action::Update(_)) | (Some(_), Action::Insert) => return false,
        (None | Some(Action::Insert), _) => Action::Insert,
        (Some(_), _) if !table.other_unique.as_deref().is_none_or(agree) => return false,
        (Some(Action::Update(Expect::Any)), action) => action,
        (Some(write), _) => write,
    };
    let new = if next.is_complete || earlier.write.is_none() {
        earlier.is_complete = next.is_complete;
        append(rows, next.new)
    } else {
        let mut merged = RowBuilder::default();
        let pairs = Cells::of(next.new).zip(Cells::of(earlier_row));
        pairs.for_each(|(new, old)| merged.push(if new == Cell::Absent { old } else { new }));
        append(rows, merged.encoded())
    };
    (earlier.write, earlier.item) = (Some(write), Item { old: new.clone(), new });
    true
}

fn append(rows: &mut Vec<u8>, row: &[u8]) -> Range<usize> {
    rows.extend_from_slice(row);
    rows.len() - row.len()..rows.len()
}
