//! Merges the updates of one row within a batch, column by column, into the last of them.

use std::hash::{BuildHasher, Hash, Hasher};

use foldhash::HashMap;

use crate::event::Op;
use crate::format::Event;

/// Returns how many events were merged away.
///
/// A `transactional` target must not commit between a merged update and the one that carries it, so
/// the transactions between the two become one. Its rows may depend on one another, as through a
/// cascade, so there a delete or a key change is a barrier for every row and not just its own.
pub fn conflate(events: &mut Vec<Event>, transactional: bool) -> u64 {
    // Merging across it could put off the commit for ever.
    let last_commit = events.iter().rposition(|event| event.header.ends_transaction).filter(|_| transactional);
    let mut latest: HashMap<u64, usize> = HashMap::default();
    let mut routes: HashMap<u64, u64> = HashMap::default();
    let mut merged_into = vec![None; events.len()];
    for index in 0..events.len() {
        let (earlier_events, later_events) = events.split_at_mut(index);
        let event = &mut later_events[0];
        let table = latest.hasher().hash_one(&event.schema().table);
        let reshaped = routes.insert(table, event.route.id).is_some_and(|known| known != event.route.id);
        let removes_row = event.op() == Op::Delete || event.changes_key();
        if reshaped || matches!(event.op(), Op::Truncate | Op::Reshape) || (transactional && removes_row) {
            latest.clear();
        }
        let row = {
            let mut hasher = latest.hasher().build_hasher();
            event.route.id.hash(&mut hasher);
            event.old_key().for_each(|cell| cell.hash(&mut hasher));
            hasher.finish()
        };
        if event.op() != Op::Update || removes_row || event.schema().key.is_empty() {
            latest.remove(&row);
        } else if let Some(earlier) = latest.insert(row, index)
            && earlier_events[earlier].route.id == event.route.id
            && earlier_events[earlier].new_key().eq(event.old_key())
        {
            absorb(event, &mut earlier_events[earlier]);
            merged_into[earlier] = Some(index);
        }
        if last_commit == Some(index) {
            latest.clear();
        }
    }

    let (before, mut index, mut open_until) = (events.len(), 0, 0);
    events.retain_mut(|event| {
        open_until = open_until.max(merged_into[index].unwrap_or(0));
        event.header.ends_transaction &= !transactional || index >= open_until;
        index += 1;
        merged_into[index - 1].is_none()
    });
    (before - events.len()) as u64
}

fn absorb(later: &mut Event, earlier: &mut Event) {
    later.after = later.after.as_ref().zip(earlier.after.as_ref()).map(|(later, earlier)| later.over(earlier));
    later.before = earlier.before.take();
    later.header.upsert |= earlier.header.upsert;
    later.precedes_copy &= earlier.precedes_copy;
}
