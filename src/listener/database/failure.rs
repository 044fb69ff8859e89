//! Sorts a database's errors by what is to be done about them.

use super::set::{Action, Culprit, Expect};
use crate::error::{Code, Error};
use crate::event::TableName;
use crate::listener::Failure;

/// For an error that no event can have caused.
pub fn of_session(error: Error) -> Failure {
    match of_statement(error) {
        Failure::Rejected { error, .. } => Failure::Blocked(error),
        failure => failure,
    }
}

/// For an error from writing rows. An unknown SQLSTATE is one that a trigger has raised.
pub fn of_statement(error: Error) -> Failure {
    let code = error.code.as_str();
    match code.get(..2).unwrap_or_default() {
        _ if matches!(code, "55P03" | "55006") => Failure::Unavailable(error),
        // Connections, read-only servers, conflicts, resources, operators and the server's own faults.
        "08" | "25" | "26" | "40" | "53" | "57" | "58" | "70" | "72" | "F0" | "HV" | "HY" | "XA" | "XX" => {
            Failure::Unavailable(error)
        }
        // Logins, privileges and definitions.
        "0A" | "0L" | "0P" | "28" | "2B" | "3D" | "3F" | "42" | "55" => Failure::Blocked(error),
        _ => Failure::Rejected { sequence: None, error },
    }
}

/// Says which table, and if it is known which event, an error is about.
pub fn blame(error: Error, table: &TableName, culprit: Option<&Culprit>) -> Failure {
    let (failure, subject) = (of_statement(error), format!("table {table}"));
    match failure {
        Failure::Unavailable(error) => Failure::Unavailable(error.context(subject)),
        Failure::Blocked(error) => Failure::Blocked(error.context(subject)),
        Failure::Rejected { error, .. } => Failure::Rejected {
            sequence: culprit.map(|culprit| culprit.sequence),
            error: error.context(subject + culprit.map_or("", |culprit| &culprit.key)),
        },
    }
}

/// A statement has found other rows than its action expects.
pub fn wrong_count(action: Action) -> Error {
    match action {
        Action::Delete(Expect::Missing) => Error::new(Code::UNIQUE_VIOLATION, "the row to insert exists already"),
        _ => Error::new(Code::from_text("P0002"), "the row to update is missing at the target, or is not the only one")
            .with_hint("convertToUpsert=true inserts a missing row, and SYS.BACKFILL copies the table again."),
    }
}

/// The target wants a value for a column that is not sent, which is no fault of any one event.
pub fn needs_default(column: &str, remedy: &str) -> Error {
    Error::new(Code::INVALID_TABLE_DEFINITION, format!("column \"{column}\" is NOT NULL, but it is not sent"))
        .with_hint(format!("It needs a default, or to allow NULL. Run this at the target: {remedy};"))
}

pub fn would_cascade(child: &TableName) -> Error {
    Error::new(Code::from_text("23503"), format!("emptying it would change the rows of {child}, which references it"))
        .with_hint(format!("Empty {child} at the target, and copy it again afterwards with SYS.BACKFILL."))
}
