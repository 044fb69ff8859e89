//! The statements for a step. Values are literals, so that many statements share a round trip.

use super::quote_table;
use super::value::Writer;
use crate::connect::mysql::quote_identifier;
use crate::error::Result;
use crate::event::Cell;
use crate::listener::database::set::{Action, Expect, Item, Split, Write};

/// A statement closes once its rows take this much, or at [`MOST_ROWS`].
const STATEMENT_BYTES: usize = 128 << 10;
/// MariaDB turns a list of 1,000 into a subquery, for which a `DELETE` reads the whole table.
const MOST_ROWS: usize = 900;

/// What a statement's answer must say.
#[derive(Clone, Copy)]
pub enum Check {
    Nothing,
    Affected(u64),
    /// An upsert that stands for an update must have found each of its rows.
    Duplicates(u64),
}

pub struct Statements<'a> {
    write: &'a Write,
    action: Action,
    rows: &'a [u8],
    items: &'a [Item],
    target: String,
    names: Vec<String>,
    writers: Vec<Writer<'a>>,
    assigned: Vec<usize>,
    split: Split<'a>,
}

impl<'a> Statements<'a> {
    pub fn new(write: &'a Write, action: Action, rows: &'a [u8]) -> Statements<'a> {
        let table = &write.table;
        let assigned = write.assigned(action);
        let is_idle = assigned.is_empty() && action == Action::Update(Expect::Any);
        Statements {
            write,
            action,
            rows,
            items: if is_idle { &[] } else { &write.items },
            target: quote_table(&table.name),
            names: table.columns.iter().map(|column| quote_identifier(&column.name)).collect(),
            writers: table
                .schema
                .columns
                .iter()
                .zip(&table.columns)
                .map(|(source, target)| Writer::new(source, target))
                .collect(),
            assigned,
            split: Split::default(),
        }
    }

    pub fn is_done(&self) -> bool {
        self.items.is_empty()
    }

    /// Has the next statement be about these items, and do something else with them.
    pub fn with(&self, action: Action, items: &'a [Item]) -> Statements<'a> {
        Statements { items, ..Statements::new(self.write, action, self.rows) }
    }

    /// Appends the next statement. Returns the items that it is about.
    pub fn next(&mut self, out: &mut Vec<u8>) -> Result<(&'a [Item], Check)> {
        let (write, table) = (self.write, &self.write.table);
        let updates_whole_rows = self.action == Action::Update(Expect::Present)
            && has_native_upsert(write)
            && write.written == table.inserted;
        let takes_many = match self.action {
            Action::Insert | Action::Upsert => true,
            // The rows of a list are deleted in the order of the index.
            Action::Delete(_) => table.has_key() && !table.in_order,
            _ => updates_whole_rows,
        };
        let mut bytes = 0;
        let has_room = |item: &&Item| {
            let is_first = bytes == 0;
            bytes += item.new.len();
            is_first || bytes <= STATEMENT_BYTES
        };
        let count = self.items.iter().take(if takes_many { MOST_ROWS } else { 1 }).take_while(has_room).count();
        let items = self.items.split_off(..count).expect("it counted them");
        let check = self.action.expected_count(count).map_or(Check::Nothing, Check::Affected);
        match self.action {
            Action::Insert => self.insert(items, out)?,
            Action::Load | Action::Upsert => self.upsert(items, out)?,
            // Only an answer about several rows says how many of them existed.
            Action::Update(_) if count > 1 => {
                return self.upsert(items, out).map(|()| (items, Check::Duplicates(count as u64)));
            }
            Action::Update(_) | Action::Move(_) => self.update(&items[0], out)?,
            Action::InsertMissing => self.insert_missing(&items[0], out)?,
            Action::Delete(_) => self.delete(items, out)?,
        }
        Ok((items, check))
    }

    fn insert(&mut self, items: &[Item], out: &mut Vec<u8>) -> Result<()> {
        put(out, &["INSERT INTO ", &self.target, " (", &self.list(&self.write.written), ") VALUES "]);
        self.tuples(items, &self.write.written, out)
    }

    fn upsert(&mut self, items: &[Item], out: &mut Vec<u8>) -> Result<()> {
        self.insert(items, out)?;
        let table = &self.write.table;
        // Where the collation takes another key for this one, the NULL makes it an error.
        let guards = table.schema.key.iter().filter(|&&column| table.columns[column].compares_loosely).map(|&column| {
            let name = &self.names[column];
            format!("{name} = IF(CAST({name} AS BINARY) = CAST(VALUES({name}) AS BINARY), {name}, NULL)")
        });
        let assignments = self.assigned.iter().map(|&column| format!("{0} = VALUES({0})", self.names[column]));
        put(out, &[" ON DUPLICATE KEY UPDATE ", &guards.chain(assignments).collect::<Vec<_>>().join(", ")]);
        Ok(())
    }

    fn insert_missing(&mut self, item: &Item, out: &mut Vec<u8>) -> Result<()> {
        put(out, &["INSERT INTO ", &self.target, " (", &self.list(&self.write.written), ") SELECT "]);
        values(&self.writers, self.split.of(self.rows, &item.new), &self.write.written, out)?;
        put(out, &[" FROM DUAL WHERE NOT EXISTS (SELECT 1 FROM ", &self.target]);
        self.condition(item, out)?;
        out.push(b')');
        Ok(())
    }

    fn update(&mut self, item: &Item, out: &mut Vec<u8>) -> Result<()> {
        put(out, &["UPDATE ", &self.target, " SET "]);
        let cells = self.split.of(self.rows, &item.new);
        for &column in &self.assigned {
            put(out, &[&self.names[column], " = "]);
            self.writers[column].write(cells[column], out)?;
            out.push(b',');
        }
        if self.assigned.is_empty() {
            let unchanged = &self.names[self.write.table.inserted[0]];
            put(out, &[unchanged, " = ", unchanged, ","]);
        }
        out.pop();
        self.condition(item, out)
    }

    fn delete(&mut self, items: &[Item], out: &mut Vec<u8>) -> Result<()> {
        put(out, &["DELETE FROM ", &self.target]);
        if let [item] = items {
            return self.condition(item, out);
        }
        put(out, &[" WHERE (", &self.list(&self.write.matched), ") IN ("]);
        self.tuples(items, &self.write.matched, out)?;
        out.push(b')');
        Ok(())
    }

    /// Finds one row by its exact values: of twins, any one.
    fn condition(&mut self, item: &Item, out: &mut Vec<u8>) -> Result<()> {
        let (table, cells) = (&self.write.table, self.split.of(self.rows, &item.old));
        for (at, &column) in self.write.matched.iter().enumerate() {
            let (name, target, writer) = (&self.names[column], &table.columns[column], &self.writers[column]);
            let (before, after) = if target.base_type == "json" { ("CAST(", " AS JSON)") } else { ("", "") };
            put(out, &[if at == 0 { " WHERE " } else { " AND " }, name, " <=> ", before]);
            writer.write(cells[column], out)?;
            put(out, &[after]);
            if target.compares_loosely {
                put(out, &[" AND CAST(CONVERT(", name, " USING utf8mb4) AS BINARY) <=> CAST("]);
                writer.write(cells[column], out)?;
                put(out, &[" AS BINARY)"]);
            }
        }
        put(out, &[if table.has_key() { "" } else { " LIMIT 1" }]);
        Ok(())
    }

    fn tuples(&mut self, items: &[Item], columns: &[usize], out: &mut Vec<u8>) -> Result<()> {
        for item in items {
            out.push(b'(');
            values(&self.writers, self.split.of(self.rows, &item.new), columns, out)?;
            out.extend_from_slice(b"),");
        }
        out.pop();
        Ok(())
    }

    fn list(&self, columns: &[usize]) -> String {
        columns.iter().map(|&column| self.names[column].as_str()).collect::<Vec<_>>().join(", ")
    }
}

/// `ON DUPLICATE KEY` takes a clash in any unique index for the row that is meant.
pub fn has_native_upsert(write: &Write) -> bool {
    write.table.native_upsert && write.table.other_unique.is_none()
}

fn values(writers: &[Writer<'_>], cells: &[Cell<'_>], columns: &[usize], out: &mut Vec<u8>) -> Result<()> {
    for &column in columns {
        writers[column].write(cells[column], out)?;
        out.push(b',');
    }
    out.pop();
    Ok(())
}

fn put(out: &mut Vec<u8>, parts: &[&str]) {
    parts.iter().for_each(|part| out.extend_from_slice(part.as_bytes()));
}
