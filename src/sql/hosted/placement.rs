//! GemFire XD's clauses after the columns of `CREATE TABLE`.
//!
//! Every member holds every row, in memory and durably, so clauses that only place or tune a table
//! have nothing to do. Those that would change what a user sees either work or are refused.

use std::collections::BTreeSet;

use sqlparser::tokenizer::Token;

use super::{CreateTable, TableChange, is_next, names, skip_group, unsupported};
use crate::error::{Code, Error, Result};
use crate::sql::{Name, Reader};

/// Reads what follows a clause's words.
type Rest = fn(&mut Reader) -> Result<()>;

const NOTHING: Rest = |_| Ok(());
const NUMBER: Rest = |reader| {
    _ = reader.consume_token(&Token::Minus);
    reader.number().map(drop)
};

const WITHOUT_EFFECT: &[(&[&str], Rest)] = &[
    (&["REPLICATE"], NOTHING),
    (&["LOCAL"], NOTHING),
    (&["SERVER", "GROUPS"], |reader| reader.names().map(drop)),
    (&["PARTITION", "BY"], partitioning),
    (&["PARTITIONER"], |reader| reader.string().map(drop)),
    (&["COLOCATE", "WITH"], |reader| reader.list(names::table).map(drop)),
    (&["REDUNDANCY"], NUMBER),
    (&["BUCKETS"], NUMBER),
    (&["RECOVERYDELAY"], NUMBER),
    (&["STARTUPRECOVERYDELAY"], NUMBER),
    (&["MAXPARTSIZE"], NUMBER),
    (&["OFFHEAP"], NOTHING),
    (&["INITSIZE"], NUMBER),
    (&["CONCURRENCY", "LEVEL"], NUMBER),
    (&["ENABLE", "CONCURRENCY", "CHECKS"], NOTHING),
    (&["DISABLE", "CONCURRENCY", "CHECKS"], NOTHING),
    (&["WITH"], skip_group),
];

const EVICTION_HINT: &str = "EVICTION BY LRUCOUNT n EVICTACTION DESTROY keeps the n rows that were written last.";
const LISTENER_HINT: &str = "Attach an ASYNCEVENTLISTENER that writes to the other system.";
const REFUSED: [(&str, &str); 4] = [
    ("EXPIRE", EVICTION_HINT),
    ("GATEWAYSENDER", LISTENER_HINT),
    ("HDFSSTORE", LISTENER_HINT),
    ("INHERITS", "List the columns in this table."),
];

pub fn clauses(reader: &mut Reader, create: &mut CreateTable) -> Result<()> {
    let mut listeners = BTreeSet::new();
    while !reader.at_end() {
        if reader.word("ASYNCEVENTLISTENER") {
            listeners.extend(reader.names()?);
        } else if reader.word("PERSISTENT") {
            storage(reader, create)?;
            create.ignored.push("PERSISTENT".into());
        } else if reader.words(&["EVICTION", "BY"]) {
            eviction(reader, create)?;
        } else if let Some((words, rest)) = WITHOUT_EFFECT.iter().find(|(words, _)| reader.words(words)) {
            rest(reader)?;
            create.ignored.push(words.join(" ").replace("WITH", "WITH (...)"));
        } else if let Some((clause, hint)) = REFUSED.iter().find(|(word, _)| reader.peek_word(word)) {
            return Err(unsupported(reader, clause).with_hint(*hint));
        } else {
            let ignored = WITHOUT_EFFECT.iter().map(|(words, _)| words[0]);
            let known: Vec<&str> =
                ["ASYNCEVENTLISTENER", "PERSISTENT", "EVICTION"].into_iter().chain(ignored).collect();
            return Err(reader.expected_one_of("a clause of CREATE TABLE", &known));
        }
    }
    if ["REPLICATE", "PARTITION BY"].iter().all(|clause| create.ignored.iter().any(|given| given == clause)) {
        return Err(Error::new(Code::INVALID_TABLE_DEFINITION, "a table cannot have both REPLICATE and PARTITION BY"));
    }
    create.changes.push(TableChange::SetListeners(listeners));
    Ok(())
}

fn partitioning(reader: &mut Reader) -> Result<()> {
    if reader.words(&["PRIMARY", "KEY"]) {
        return Ok(());
    }
    _ = ["COLUMN", "RANGE", "LIST", "HASH"].iter().any(|kind| reader.word(kind));
    skip_group(reader)?;
    if is_next(reader, Token::LParen) { skip_group(reader) } else { Ok(()) }
}

/// A disk store and a mode, in either order.
fn storage(reader: &mut Reader, create: &mut CreateTable) -> Result<()> {
    let mode = |reader: &mut Reader| reader.word("SYNCHRONOUS") || reader.word("ASYNCHRONOUS");
    let mode_came_first = mode(reader);
    if matches!(reader.peek_token_ref().token, Token::SingleQuotedString(_)) {
        create.disk_store = Some(Name::new(&reader.string()?));
    }
    _ = mode_came_first || mode(reader);
    Ok(())
}

fn eviction(reader: &mut Reader, create: &mut CreateTable) -> Result<()> {
    let refusal = unsupported(reader, "this kind of EVICTION").with_hint(EVICTION_HINT);
    let count = match reader.one_of("what to evict by", &["LRUCOUNT", "LRUMEMSIZE", "LRUHEAPPERCENT", "CRITERIA"])? {
        "LRUCOUNT" => Some(reader.number()?),
        "LRUMEMSIZE" => reader.number().map(|_| None)?,
        "LRUHEAPPERCENT" => None,
        _ => return Err(refusal),
    };
    reader.expect_word("EVICTACTION")?;
    if reader.one_of("DESTROY or OVERFLOW", &["DESTROY", "OVERFLOW"])? == "OVERFLOW" {
        create.ignored.push("EVICTACTION OVERFLOW".into());
        return storage(reader, create);
    }
    create.max_rows = Some(count.filter(|count| *count > 0).ok_or(refusal)?.into());
    Ok(())
}
