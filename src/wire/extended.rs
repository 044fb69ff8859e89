//! Extended queries: prepared statements, and the portals that bind them to parameters.

use std::pin::pin;
use std::sync::Arc;

use foldhash::HashMap;

use super::binary;
use super::connection::{Connection, Cursor};
use super::message::{Fields, Formats, utf8, violation};
use super::reply::{RESULT_TYPE_CHANGED, Signal};
use crate::error::{Code, Error, Result};
use crate::event::{Cell, Row, RowBuilder};
use crate::exec::{Field, Outcome, Prepared};
use crate::sql::session::Statement as Control;

/// Of prepared statements, and of portals.
const MAX_NAMED: usize = 100_000;
/// How many statements, of at most how many bytes, are kept in case the client parses them again.
const MAX_RECENT: usize = 64;
const MAX_RECENT_BYTES: usize = 2 << 10;

/// `None` is the empty query.
#[derive(Clone)]
struct Statement(Option<Arc<Prepared>>);

impl Statement {
    fn parameter_oids(&self) -> &[u32] {
        self.0.as_ref().map_or(&[], |prepared| &prepared.description.parameter_oids)
    }

    fn fields(&self) -> Option<&[Field]> {
        self.0.as_ref()?.description.fields.as_deref()
    }
}

struct Portal {
    statement: Statement,
    formats: Formats,
    /// Taken when it runs.
    parameters: Option<Row>,
    cursor: Option<Cursor>,
}

/// What the client has given names to. The empty name is replaced without being closed.
#[derive(Default)]
pub struct Named {
    statements: HashMap<String, Statement>,
    portals: HashMap<String, Portal>,
    /// By what followed the name in their Parse. Many drivers send the same one before each execution.
    recent: HashMap<Vec<u8>, Arc<Prepared>>,
    parameters: RowBuilder,
    scratch: Vec<u8>,
}

impl Named {
    pub fn close_portals(&mut self) {
        self.portals.clear();
    }

    pub fn close_unnamed(&mut self) {
        self.statements.remove("");
        self.portals.remove("");
    }

    /// Does this side's part of a statement that has run.
    pub fn follow(&mut self, control: &Control) -> Result<()> {
        match control {
            Control::Deallocate(Some(name)) => drop(self.statements.remove(name).ok_or_else(|| no_statement(name))?),
            Control::Close(Some(name)) => drop(self.portals.remove(name).ok_or_else(|| no_portal(name))?),
            Control::Deallocate(None) | Control::DiscardAll => self.statements.retain(|name, _| name.is_empty()),
            Control::Close(None) | Control::Commit { .. } | Control::Rollback { .. } => self.close_portals(),
            _ => {}
        }
        Ok(())
    }

    fn remember(&mut self, request: &[u8], prepared: &Arc<Prepared>) {
        if request.len() <= MAX_RECENT_BYTES {
            if self.recent.len() >= MAX_RECENT {
                self.recent.clear();
            }
            self.recent.insert(request.into(), prepared.clone());
        }
    }

    fn statement(&self, name: &str) -> Result<&Statement> {
        self.statements.get(name).ok_or_else(|| no_statement(name))
    }

    /// The parameters of a Bind, as text.
    fn read_parameters(&mut self, fields: &mut Fields, oids: &[u32]) -> Result<Row> {
        let formats = Formats::read(fields, oids.len())?;
        let count = usize::from(fields.u16()?);
        if count != oids.len() {
            let required = oids.len();
            return Err(violation(format!(
                "bind message supplies {count} parameters, but the statement requires {required}"
            )));
        }
        self.parameters.clear();
        let size = fields.0.len();
        for (index, &oid) in oids.iter().enumerate() {
            let cell = match fields.value()? {
                None => Cell::Null,
                Some(value) if formats.is_binary(index) => {
                    self.scratch.clear();
                    let decoded = binary::decode(oid, value, &mut self.scratch);
                    decoded.map_err(|error| error.context(format_args!("parameter ${}", index + 1)))?;
                    Cell::Text(&self.scratch)
                }
                Some(value) => Cell::Text(utf8(value)?.as_bytes()),
            };
            self.parameters.push(cell);
        }
        let row = self.parameters.finish();
        if size > 64 << 10 {
            // One large value is no reason to keep large buffers.
            (self.parameters, self.scratch) = Default::default();
        }
        Ok(row)
    }
}

impl Connection<'_> {
    pub async fn parse(&mut self, mut fields: Fields<'_>) -> Result<()> {
        let name = fields.string()?;
        let (request, text) = (fields.0, fields.string()?);
        let oids: Vec<u32> =
            (0..fields.u16()?).map(|_| fields.array().map(u32::from_be_bytes)).collect::<Result<_>>()?;
        fields.end()?;
        make_room(&mut self.named.statements, name, "prepared statement", Code::DUPLICATE_STATEMENT)?;
        let prepared = match self.named.recent.get(request).filter(|recent| self.session.is_as_new(recent)) {
            Some(recent) => Some(recent.clone()),
            None => self.prepare(text, &oids).await?.inspect(|prepared| self.named.remember(request, prepared)),
        };
        self.named.statements.insert(name.into(), Statement(prepared));
        self.socket.replies.signal(Signal::ParseComplete);
        Ok(())
    }

    async fn prepare(&mut self, text: &str, oids: &[u32]) -> Result<Option<Arc<Prepared>>> {
        let mut statements = self.session.parse(text)?;
        if statements.len() > 1 {
            return Err(Error::new(Code::SYNTAX_ERROR, "cannot insert multiple commands into a prepared statement"));
        }
        let Some(statement) = statements.pop() else { return Ok(None) };
        let prepared = self.socket.during(&self.canceller, pin!(self.session.prepare(statement, oids))).await?;
        Ok(Some(Arc::new(prepared)))
    }

    pub fn bind(&mut self, mut fields: Fields) -> Result<()> {
        let name = fields.string()?;
        let statement = self.named.statement(fields.string()?)?.clone();
        make_room(&mut self.named.portals, name, "portal", Code::from_text("42P03"))?;
        let parameters = self.named.read_parameters(&mut fields, statement.parameter_oids())?;
        let formats = Formats::read(&mut fields, statement.fields().map_or(0, <[Field]>::len))?;
        fields.end()?;
        self.named
            .portals
            .insert(name.into(), Portal { statement, formats, parameters: Some(parameters), cursor: None });
        self.socket.replies.signal(Signal::BindComplete);
        Ok(())
    }

    pub fn describe(&mut self, fields: Fields) -> Result<()> {
        let replies = &mut self.socket.replies;
        match Target::read(fields)? {
            Target::Statement(name) => {
                let statement = self.named.statement(name)?;
                replies.parameter_types(statement.parameter_oids());
                replies.row_description(statement.fields(), &Formats::TEXT);
            }
            Target::Portal(name) => {
                let portal = self.named.portals.get(name).ok_or_else(|| no_portal(name))?;
                replies.row_description(portal.statement.fields(), &portal.formats);
            }
        }
        Ok(())
    }

    pub fn close(&mut self, fields: Fields) -> Result<()> {
        match Target::read(fields)? {
            Target::Statement(name) => drop(self.named.statements.remove(name)),
            Target::Portal(name) => drop(self.named.portals.remove(name)),
        }
        self.socket.replies.signal(Signal::CloseComplete);
        Ok(())
    }

    pub async fn execute(&mut self, mut fields: Fields<'_>) -> Result<()> {
        let name = fields.string()?;
        let limit = usize::try_from(fields.i32()?).ok().filter(|&limit| limit > 0).unwrap_or(usize::MAX);
        fields.end()?;
        let (name, mut portal) = self.named.portals.remove_entry(name).ok_or_else(|| no_portal(name))?;
        match (&portal.statement.0, portal.parameters.take()) {
            (None, _) => self.socket.replies.signal(Signal::EmptyQuery),
            (Some(prepared), Some(parameters)) => {
                let outcome = self.run(prepared, &parameters).await?;
                check_result_type(portal.statement.fields(), &outcome)?;
                portal.cursor = self.answer(outcome).await?;
            }
            (Some(_), None) if portal.cursor.is_some() => self.session.check_can_run(None)?,
            (Some(_), None) => return Err(Error::new(Code::WRONG_STATE, format!("portal \"{name}\" cannot be run"))),
        }
        if let Some(cursor) = &mut portal.cursor {
            self.send_rows(cursor, &portal.formats, limit).await?;
        }
        self.named.portals.insert(name, portal);
        Ok(())
    }
}

enum Target<'a> {
    Statement(&'a str),
    Portal(&'a str),
}

impl Target<'_> {
    fn read(mut fields: Fields<'_>) -> Result<Target<'_>> {
        let target = match fields.array()? {
            [b'S'] => Target::Statement(fields.string()?),
            [b'P'] => Target::Portal(fields.string()?),
            _ => return Err(violation("the message names neither a statement nor a portal")),
        };
        fields.end().map(|()| target)
    }
}

fn make_room<T>(named: &mut HashMap<String, T>, name: &str, kind: &str, duplicate: Code) -> Result<()> {
    if name.is_empty() {
        named.remove(name);
    } else if named.contains_key(name) {
        return Err(Error::new(duplicate, format!("{kind} \"{name}\" already exists")));
    } else if named.len() >= MAX_NAMED {
        return Err(Error::new(Code::LIMIT_EXCEEDED, format!("a connection can have at most {MAX_NAMED} {kind}s"))
            .with_hint("Close those that are done with."));
    }
    Ok(())
}

/// The client decodes rows by the description that it got, which DDL may since have outdated.
fn check_result_type(described: Option<&[Field]>, outcome: &Outcome) -> Result<()> {
    let Outcome::Rows { fields, .. } = outcome else { return Ok(()) };
    let type_oid = |field: &Field| field.type_oid;
    if described.is_some_and(|described| described.iter().map(type_oid).eq(fields.iter().map(type_oid))) {
        return Ok(());
    }
    Err(Error::new(Code::NOT_SUPPORTED, RESULT_TYPE_CHANGED).with_hint("Prepare the statement again."))
}

fn no_statement(name: &str) -> Error {
    Error::new(Code::UNDEFINED_STATEMENT, format!("prepared statement \"{name}\" does not exist"))
}

fn no_portal(name: &str) -> Error {
    Error::new(Code::UNDEFINED_PORTAL, format!("portal \"{name}\" does not exist"))
}
