//! A client that sends exactly the messages that it is told to, and reports the replies in brief.

use bytes::{BufMut, BytesMut};
use postgres_protocol::authentication::sasl::{ChannelBinding, ScramSha256};
use postgres_protocol::message::frontend;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;

use crate::support::{DEADLINE, PASSWORD, Postgres, Server};

pub struct Raw {
    stream: BufReader<TcpStream>,
    /// The body of BackendKeyData.
    pub key: Vec<u8>,
}

impl Raw {
    pub async fn open(port: u16) -> Raw {
        Raw { stream: BufReader::new(TcpStream::connect(("127.0.0.1", port)).await.unwrap()), key: Vec::new() }
    }

    pub async fn admin(server: &Server) -> Raw {
        Raw::log_in(server.port, "admin", PASSWORD).await
    }

    pub async fn postgres(postgres: &Postgres) -> Raw {
        Raw::log_in(postgres.port, "postgres", Postgres::PASSWORD).await
    }

    async fn log_in(port: u16, user: &str, password: &str) -> Raw {
        let (mut raw, mut out) = (Raw::open(port).await, BytesMut::new());
        let mut scram = ScramSha256::new(password.as_bytes(), ChannelBinding::unsupported());
        frontend::startup_message([("user", user)], &mut out).unwrap();
        raw.send(&out.split()).await;
        raw.receive().await.unwrap();
        frontend::sasl_initial_response("SCRAM-SHA-256", scram.message(), &mut out).unwrap();
        raw.send(&out.split()).await;
        scram.update(&raw.receive().await.unwrap().1[4..]).unwrap();
        raw.send(&message(b'p', scram.message())).await;
        scram.finish(&raw.receive().await.unwrap().1[4..]).unwrap();
        loop {
            match raw.receive().await.unwrap() {
                (b'K', key) => raw.key = key,
                (b'Z', _) => return raw,
                _ => {}
            }
        }
    }

    pub async fn send(&mut self, bytes: &[u8]) {
        self.stream.write_all(bytes).await.unwrap();
    }

    /// `None` once the server has closed the connection.
    pub async fn receive(&mut self) -> Option<(u8, Vec<u8>)> {
        let read = async {
            let tag = self.stream.read_u8().await.ok()?;
            let mut body = vec![0; self.stream.read_u32().await.ok()? as usize - 4];
            self.stream.read_exact(&mut body).await.ok().map(|_| (tag, body))
        };
        tokio::time::timeout(DEADLINE, read).await.expect("no reply")
    }

    /// The replies up to the next ReadyForQuery, or to the end of the connection.
    pub async fn replies(&mut self) -> Vec<String> {
        let mut replies = Vec::new();
        while let Some((tag, body)) = self.receive().await {
            replies.push(brief(tag, &body));
            if tag == b'Z' {
                return replies;
            }
        }
        replies.push("closed".into());
        replies
    }

    pub async fn exchange(&mut self, messages: &[Vec<u8>]) -> Vec<String> {
        self.send(&messages.concat()).await;
        self.replies().await
    }
}

fn brief(tag: u8, body: &[u8]) -> String {
    let gist = match tag {
        b'E' | b'N' => &body.split(|&byte| byte == 0).find(|field| field.starts_with(b"C")).unwrap()[1..],
        b'C' | b'S' => &body[..body.len() - 1],
        b'D' => &body[2..],
        b'Z' | b'd' | b't' => body,
        _ => &[],
    };
    format!("{} {}", char::from(tag), gist.escape_ascii()).trim_end().into()
}

pub fn message(tag: u8, body: &[u8]) -> Vec<u8> {
    [&[tag][..], &(body.len() as u32 + 4).to_be_bytes(), body].concat()
}

pub fn query(sql: impl AsRef<[u8]>) -> Vec<u8> {
    message(b'Q', &[sql.as_ref(), b"\0"].concat())
}

pub fn parse(name: &str, sql: &str, oids: &[u32]) -> Vec<u8> {
    let mut out = BytesMut::new();
    frontend::parse(name, sql, oids.iter().copied(), &mut out).unwrap();
    out.into()
}

pub fn bind(portal: &str, statement: &str, values: &[&[u8]]) -> Vec<u8> {
    bind_as(portal, statement, values, 0, 0)
}

/// A format is 0 for text and 1 for binary.
pub fn bind_as(portal: &str, statement: &str, values: &[&[u8]], format: u16, result_format: u16) -> Vec<u8> {
    let mut body = format!("{portal}\0{statement}\0").into_bytes();
    [1, format, values.len() as u16].into_iter().for_each(|word| body.put_u16(word));
    for value in values {
        body.put_u32(value.len() as u32);
        body.put_slice(value);
    }
    [1, result_format].into_iter().for_each(|word| body.put_u16(word));
    message(b'B', &body)
}

pub fn execute(portal: &str, limit: i32) -> Vec<u8> {
    message(b'E', &[portal.as_bytes(), b"\0", &limit.to_be_bytes()].concat())
}

/// `target` is `S` or `P` and then the name.
pub fn describe(target: &str) -> Vec<u8> {
    message(b'D', format!("{target}\0").as_bytes())
}

pub fn close(target: &str) -> Vec<u8> {
    message(b'C', format!("{target}\0").as_bytes())
}

/// Parse, Bind and Execute, without names or parameters.
pub fn statement(sql: &str) -> Vec<u8> {
    [parse("", sql, &[]), bind("", "", &[]), execute("", 0)].concat()
}

pub fn sync() -> Vec<u8> {
    message(b'S', &[])
}
