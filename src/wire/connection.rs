//! A logged-in client: the loop over its messages, simple queries, results and `COPY`.

use std::borrow::Cow;
use std::pin::pin;
use std::sync::Arc;

use pgwire::messages::startup::{BackendKeyData, SecretKey};

use super::CancelKey;
use super::extended::Named;
use super::message::{Fields, Formats, violation};
use super::reply::Signal;
use super::socket::{MAX_MESSAGE_BYTES, Message, Socket};
use crate::error::{Code, Error, Result};
use crate::event::{Row, RowBuilder};
use crate::exec::{Canceller, Field, Outcome, Prepared, Session, Settings, Status};

pub struct Connection<'a> {
    pub socket: &'a mut Socket,
    pub session: Session,
    pub canceller: Canceller,
    pub named: Named,
    /// The settings as the client was last told them.
    reported: Option<Settings>,
    /// Why the connection cannot go on, if that showed in the middle of a statement.
    broken: Option<Error>,
}

/// The rows of a result that are still to be sent.
pub struct Cursor {
    tag: Cow<'static, str>,
    fields: Arc<[Field]>,
    rows: std::vec::IntoIter<Row>,
}

impl<'a> Connection<'a> {
    pub fn new(socket: &'a mut Socket, session: Session) -> Connection<'a> {
        let canceller = session.canceller();
        Connection { socket, session, canceller, named: Named::default(), reported: None, broken: None }
    }

    /// Returns when the client leaves. An error ends the connection.
    pub async fn serve(mut self, (process_id, secret): CancelKey) -> Result<()> {
        self.report_settings();
        self.socket.replies.message(BackendKeyData::new(process_id, SecretKey::I32(secret)));
        self.ready();
        // After an error in an extended query, all up to the next Sync is passed over.
        let mut skipping = false;
        loop {
            let Message { tag, body } = self.read().await?;
            self.canceller.reset();
            let result = match (tag, body) {
                (b'X', _) => return Ok(()),
                (b'S', _) => self.sync().await,
                _ if skipping => continue,
                // What is left of a COPY that failed.
                (b'd' | b'c' | b'f', _) => continue,
                (_, Err(error)) => Err(error),
                (b'B', Ok(body)) => self.bind(Fields(&body)),
                (b'E', Ok(body)) => self.execute(Fields(&body)).await,
                (b'D', Ok(body)) => self.describe(Fields(&body)),
                (b'P', Ok(body)) => self.parse(Fields(&body)).await,
                (b'C', Ok(body)) => self.close(Fields(&body)),
                (b'Q', Ok(body)) => self.query(Fields(&body)).await,
                (b'H', _) => self.flush().await,
                (b'F', _) => Err(Error::new(Code::NOT_SUPPORTED, "function calls by number are not supported")),
                _ => return Err(violation(format!("invalid frontend message type {tag}"))),
            };
            if let Err(error) = result {
                self.fail(error).await?;
                skipping = true;
            }
            if matches!(tag, b'S' | b'Q' | b'F') {
                skipping = false;
                self.ready();
            }
        }
    }

    async fn read(&mut self) -> Result<Message> {
        self.set_patience();
        let message = self.socket.read(MAX_MESSAGE_BYTES).await;
        message.inspect_err(|error| self.broken = Some(error.clone()))
    }

    async fn flush(&mut self) -> Result<()> {
        self.set_patience();
        let flushed = self.socket.flush().await;
        flushed.inspect_err(|error| self.broken = Some(error.clone()))
    }

    fn set_patience(&mut self) {
        self.socket.patience = self.session.settings().idle_timeout().filter(|_| self.session.holds_locks());
    }

    async fn fail(&mut self, error: Error) -> Result<()> {
        if let Some(error) = self.broken.take() {
            return Err(error);
        }
        self.session.fail().await;
        self.send_notices();
        if self.session.has_ended() {
            return Err(error);
        }
        self.socket.replies.error("ERROR", &error);
        Ok(())
    }

    async fn sync(&mut self) -> Result<()> {
        self.socket.during(&self.canceller, pin!(self.session.sync())).await
    }

    fn ready(&mut self) {
        let status = self.session.status();
        if status == Status::Implicit {
            self.named.close_portals();
        }
        self.send_notices();
        self.report_settings();
        self.socket.replies.ready(status);
    }

    fn report_settings(&mut self) {
        let settings = self.session.settings();
        for (name, value) in settings.changes_since(self.reported.as_ref()) {
            self.socket.replies.setting(name, value);
        }
        self.reported = Some(settings.clone());
    }

    fn send_notices(&mut self) {
        for notice in self.session.take_notices() {
            self.socket.replies.notice(&notice);
        }
    }

    async fn query(&mut self, mut fields: Fields<'_>) -> Result<()> {
        let text = fields.string()?;
        fields.end()?;
        self.named.close_unnamed();
        let statements = self.session.parse(text)?;
        let Some(last) = statements.len().checked_sub(1) else {
            self.socket.replies.signal(Signal::EmptyQuery);
            return self.sync().await;
        };
        let no_parameters = RowBuilder::default().finish();
        for (index, statement) in statements.into_iter().enumerate() {
            tokio::task::coop::consume_budget().await;
            let prepared = self.socket.during(&self.canceller, pin!(self.session.prepare_plain(statement))).await?;
            let outcome = self.run(&prepared, &no_parameters).await?;
            if index == last {
                // A client takes the last result to mean that the query is committed.
                self.sync().await?;
            }
            if let Some(mut cursor) = self.answer(outcome).await? {
                self.socket.replies.row_description(Some(&cursor.fields), &Formats::TEXT);
                self.send_rows(&mut cursor, &Formats::TEXT, usize::MAX).await?;
            }
        }
        Ok(())
    }

    /// Runs a statement to its end, which for `COPY FROM` is the end of the client's data.
    pub async fn run(&mut self, prepared: &Prepared, parameters: &Row) -> Result<Outcome> {
        let mut outcome = self.socket.during(&self.canceller, pin!(self.session.execute(prepared, parameters))).await?;
        if let Outcome::CopyIn { columns } = outcome {
            outcome = Box::pin(self.copy_in(columns)).await?;
        }
        if let Some(control) = prepared.control() {
            self.named.follow(control)?;
        }
        self.send_notices();
        Ok(outcome)
    }

    /// Sends an outcome, unless it has rows: those are for [`Connection::send_rows`].
    pub async fn answer(&mut self, outcome: Outcome) -> Result<Option<Cursor>> {
        match outcome {
            Outcome::Rows { tag, fields, rows } => return Ok(Some(Cursor { tag, fields, rows: rows.into_iter() })),
            Outcome::Done { tag, count } => self.socket.replies.complete(&tag, count),
            Outcome::CopyIn { .. } => unreachable!("the data was taken when the statement ran"),
            Outcome::CopyOut { columns, lines, count } => {
                self.socket.replies.copy_out(columns);
                for line in lines {
                    self.socket.replies.copy_data(&line);
                    if self.socket.is_full() {
                        self.flush_part().await?;
                    }
                }
                self.socket.replies.signal(Signal::CopyDone);
                self.socket.replies.complete("COPY", Some(count));
            }
        }
        Ok(None)
    }

    pub async fn send_rows(&mut self, cursor: &mut Cursor, formats: &Formats, limit: usize) -> Result<()> {
        let mut count = 0;
        for row in cursor.rows.by_ref().take(limit) {
            self.socket.replies.row(&row, &cursor.fields, formats, self.session.settings().time_zone())?;
            count += 1;
            if self.socket.is_full() {
                self.flush_part().await?;
            }
        }
        if count == limit {
            self.socket.replies.signal(Signal::PortalSuspended);
        } else {
            let is_counted = matches!(&*cursor.tag, "SELECT" | "INSERT 0" | "UPDATE" | "DELETE");
            self.socket.replies.complete(&cursor.tag, is_counted.then_some(count as u64));
        }
        Ok(())
    }

    /// Sends a part of a long result, and lets other clients have their turn.
    async fn flush_part(&mut self) -> Result<()> {
        self.flush().await?;
        tokio::task::yield_now().await;
        self.canceller.check()
    }

    async fn copy_in(&mut self, columns: usize) -> Result<Outcome> {
        self.send_notices();
        self.socket.replies.copy_in(columns);
        loop {
            let Message { tag, body } = self.read().await?;
            match tag {
                b'd' => self.socket.during(&self.canceller, pin!(self.session.copy_data(&body?))).await?,
                b'c' => return self.socket.during(&self.canceller, pin!(self.session.copy_done())).await,
                b'f' => {
                    let message = format!("COPY from stdin failed: {}", Fields(&body?).string()?);
                    return Err(Error::new(Code::CANCELED, message));
                }
                // Drivers send these before they know that the statement is a COPY.
                b'H' | b'S' => {}
                _ => {
                    let error = violation(format!("unexpected message type {tag} during COPY from stdin"));
                    return Err(self.broken.insert(error).clone());
                }
            }
        }
    }
}
