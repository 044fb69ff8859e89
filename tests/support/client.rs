//! A connection to aftercommit or to PostgreSQL, with results as text.

use std::ops::{Deref, DerefMut};
use std::sync::{Arc, Mutex};

use tokio_postgres::error::{DbError, ErrorPosition};
use tokio_postgres::{AsyncMessage, NoTls, SimpleQueryMessage};

use super::{DEADLINE, eventually_eq};

/// Dereferences to tokio-postgres's client, for prepared statements and `COPY`.
pub struct Client {
    inner: tokio_postgres::Client,
    notices: Arc<Mutex<Vec<Failure>>>,
}

/// An error or a notice. A lost connection has the code 08006.
#[derive(Clone, Debug, Default, PartialEq)]
pub struct Failure {
    pub code: String,
    pub message: String,
    pub detail: String,
    pub hint: String,
    pub position: Option<u32>,
}

impl From<&DbError> for Failure {
    fn from(error: &DbError) -> Failure {
        Failure {
            code: error.code().code().into(),
            message: error.message().into(),
            detail: error.detail().unwrap_or_default().into(),
            hint: error.hint().unwrap_or_default().into(),
            position: match error.position() {
                Some(ErrorPosition::Original(position)) => Some(*position),
                _ => None,
            },
        }
    }
}

impl From<tokio_postgres::Error> for Failure {
    fn from(error: tokio_postgres::Error) -> Failure {
        let lost = || Failure { code: "08006".into(), message: format!("{error:?}"), ..Failure::default() };
        error.as_db_error().map_or_else(lost, Failure::from)
    }
}

impl Client {
    pub async fn connect(url: &str) -> Client {
        Client::try_connect(url).await.unwrap_or_else(|failure| panic!("cannot connect to {url}: {failure:?}"))
    }

    pub async fn try_connect(url: &str) -> Result<Client, Failure> {
        let (inner, mut connection) = tokio_postgres::connect(url, NoTls).await?;
        let notices = Arc::new(Mutex::new(Vec::new()));
        let received = notices.clone();
        tokio::spawn(async move {
            while let Some(Ok(message)) = std::future::poll_fn(|context| connection.poll_message(context)).await {
                if let AsyncMessage::Notice(notice) = message {
                    received.lock().unwrap().push(Failure::from(&notice));
                }
            }
        });
        Ok(Client { inner, notices })
    }

    /// The rows of one or more statements, each as its values joined by `|`, with NULL as `NULL`.
    pub async fn try_rows(&self, sql: &str) -> Result<Vec<String>, Failure> {
        let answer = tokio::time::timeout(DEADLINE, self.inner.simple_query(sql)).await;
        let messages = answer.unwrap_or_else(|_| panic!("no answer to {sql:.500}"))?;
        let rows = messages.iter().filter_map(|message| match message {
            SimpleQueryMessage::Row(row) => {
                Some((0..row.len()).map(|column| row.get(column).unwrap_or("NULL")).collect::<Vec<_>>().join("|"))
            }
            _ => None,
        });
        Ok(rows.collect())
    }

    pub async fn rows(&self, sql: &str) -> Vec<String> {
        self.try_rows(sql).await.unwrap_or_else(|failure| panic!("{sql:.500}\n{failure:?}"))
    }

    /// Runs statements that must succeed.
    pub async fn run(&self, sql: &str) {
        self.rows(sql).await;
    }

    /// The only row.
    pub async fn value(&self, sql: &str) -> String {
        let mut rows = self.rows(sql).await;
        assert_eq!(rows.len(), 1, "{sql:.500}\n{rows:?}");
        rows.remove(0)
    }

    /// The error of a statement that must fail.
    pub async fn error(&self, sql: &str) -> Failure {
        self.try_rows(sql).await.err().unwrap_or_else(|| panic!("this should have failed: {sql:.500}"))
    }

    pub async fn sqlstate(&self, sql: &str) -> String {
        self.error(sql).await.code
    }

    /// Asks again, through errors too, until the query gives these rows.
    pub async fn wait_for_rows(&self, sql: &str, expected: &[&str]) {
        let expected: Vec<String> = expected.iter().map(|&row| row.into()).collect();
        eventually_eq(async || self.try_rows(sql).await, Ok(expected)).await;
    }

    /// The notices and warnings since the last call.
    pub fn take_notices(&self) -> Vec<Failure> {
        std::mem::take(&mut self.notices.lock().unwrap())
    }
}

impl Deref for Client {
    type Target = tokio_postgres::Client;

    fn deref(&self) -> &tokio_postgres::Client {
        &self.inner
    }
}

impl DerefMut for Client {
    fn deref_mut(&mut self) -> &mut tokio_postgres::Client {
        &mut self.inner
    }
}
