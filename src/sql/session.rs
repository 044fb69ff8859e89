//! Statements about the connection itself: transactions, settings and prepared statements.

use sqlparser::tokenizer::Token;

use super::Reader;
use crate::error::Result;

#[derive(Clone, Debug, PartialEq)]
pub enum Statement {
    /// `tag` is `BEGIN` or `START TRANSACTION`.
    Begin {
        tag: &'static str,
        modes: Modes,
    },
    Commit {
        chain: bool,
    },
    Rollback {
        chain: bool,
    },
    Savepoint(String),
    Release(String),
    RollbackTo(String),
    SetTransaction(Modes),
    /// `SET SESSION CHARACTERISTICS`: the modes of later transactions.
    SetCharacteristics(Modes),
    /// `SET SCHEMA`, which unlike `search_path` must name one that exists.
    SetSchema(String),
    /// Without a value, the setting goes back to what it was at login.
    Set {
        name: String,
        value: Option<String>,
        local: bool,
    },
    /// `None` stands for `ALL`, here and below.
    Reset(Option<String>),
    Show(Option<String>),
    Deallocate(Option<String>),
    Close(Option<String>),
    DiscardAll,
    /// Clears something that this server never has. Connection pools send these.
    ClearNothing(&'static str),
}

impl Statement {
    /// Whether a failed transaction still takes it.
    pub fn ends_failure(&self) -> bool {
        matches!(self, Statement::Commit { .. } | Statement::Rollback { .. } | Statement::RollbackTo(_))
    }
}

#[derive(Clone, Copy, Debug, Default, PartialEq)]
pub struct Modes {
    pub isolation: Option<&'static str>,
    pub read_only: Option<bool>,
}

/// Parses a statement up to its `;`, or consumes nothing if it is of another kind.
pub fn parse(reader: &mut Reader) -> Result<Option<Statement>> {
    let mut words = Words(reader);
    let statement = if words.take("BEGIN") {
        words.noise();
        Statement::Begin { tag: "BEGIN", modes: words.modes()? }
    } else if words.take("START TRANSACTION") {
        Statement::Begin { tag: "START TRANSACTION", modes: words.modes()? }
    } else if words.take("COMMIT") || words.take("END") {
        words.noise();
        Statement::Commit { chain: words.chain() }
    } else if words.take("ROLLBACK") || words.take("ABORT") {
        words.noise();
        if words.take("TO") {
            Statement::RollbackTo(words.savepoint()?)
        } else {
            Statement::Rollback { chain: words.chain() }
        }
    } else if words.take("SAVEPOINT") {
        Statement::Savepoint(words.name()?)
    } else if words.take("RELEASE") {
        Statement::Release(words.savepoint()?)
    } else if words.take("SET") {
        words.set()?
    } else if words.take("RESET") {
        Statement::Reset(words.unless_all(Words::setting)?)
    } else if words.take("SHOW") {
        Statement::Show(words.unless_all(Words::setting)?)
    } else if words.take("DEALLOCATE") {
        words.take("PREPARE");
        Statement::Deallocate(words.unless_all(Words::name)?)
    } else if words.take("CLOSE") {
        Statement::Close(words.unless_all(Words::name)?)
    } else if words.take("DISCARD") {
        words.discard()?
    } else if words.take("UNLISTEN") {
        if !words.0.consume_token(&Token::Mul) {
            words.name()?;
        }
        Statement::ClearNothing("UNLISTEN")
    } else {
        return Ok(None);
    };
    Ok(Some(statement))
}

struct Words<'a, 'b>(&'a mut Reader<'b>);

impl Words<'_, '_> {
    /// Takes all of these space-separated keywords, or none.
    fn take(&mut self, keywords: &str) -> bool {
        // Every statement passes through here, and most differ in the first word.
        let words = keywords.split(' ');
        words.clone().next().is_some_and(|first| self.0.peek_word(first)) && self.0.words(&Vec::from_iter(words))
    }

    fn expected<T>(&self, what: &str) -> Result<T> {
        Err(self.0.expected(what))
    }

    fn name(&mut self) -> Result<String> {
        self.0.identifier()
    }

    fn unless_all(&mut self, name: fn(&mut Self) -> Result<String>) -> Result<Option<String>> {
        if self.take("ALL") { Ok(None) } else { name(self).map(Some) }
    }

    fn noise(&mut self) {
        if !self.take("WORK") {
            self.take("TRANSACTION");
        }
    }

    fn chain(&mut self) -> bool {
        !self.take("AND NO CHAIN") && self.take("AND CHAIN")
    }

    fn savepoint(&mut self) -> Result<String> {
        // A savepoint may itself be called "savepoint".
        if matches!(self.0.peek_nth_token_ref(1).token, Token::Word(_)) {
            self.take("SAVEPOINT");
        }
        self.name()
    }

    fn modes(&mut self) -> Result<Modes> {
        const LEVELS: [&str; 4] = ["read committed", "read uncommitted", "repeatable read", "serializable"];
        let mut modes = Modes::default();
        loop {
            let after_comma = self.0.consume_token(&Token::Comma);
            if self.take("ISOLATION LEVEL") {
                let Some(level) = LEVELS.into_iter().find(|level| self.take(level)) else {
                    return self.expected("an isolation level");
                };
                modes.isolation = Some(level);
            } else if self.take("READ ONLY") {
                modes.read_only = Some(true);
            } else if self.take("READ WRITE") {
                modes.read_only = Some(false);
            } else if !self.take("DEFERRABLE") && !self.take("NOT DEFERRABLE") {
                return if after_comma { self.expected("a transaction mode") } else { Ok(modes) };
            }
        }
    }

    fn setting(&mut self) -> Result<String> {
        const SPELT_OUT: [(&str, &str); 3] = [
            ("TIME ZONE", "timezone"),
            ("TRANSACTION ISOLATION LEVEL", "transaction_isolation"),
            ("SESSION AUTHORIZATION", "session_authorization"),
        ];
        if let Some((_, name)) = SPELT_OUT.into_iter().find(|(keywords, _)| self.take(keywords)) {
            return Ok(name.into());
        }
        let mut name = self.name()?;
        while self.0.consume_token(&Token::Period) {
            name = format!("{name}.{}", self.name()?);
        }
        Ok(name.to_lowercase())
    }

    fn set(&mut self) -> Result<Statement> {
        if self.take("SESSION CHARACTERISTICS AS TRANSACTION") {
            return self.modes().map(Statement::SetCharacteristics);
        }
        let local = self.take("LOCAL");
        if !local && !self.0.peek_words(&["SESSION", "AUTHORIZATION"]) {
            self.take("SESSION");
        }
        if self.take("TRANSACTION") {
            return self.modes().map(Statement::SetTransaction);
        }
        if self.take("SCHEMA") || self.take("CURRENT SCHEMA") {
            self.assignment();
            return self.value().map(Statement::SetSchema);
        }
        let name = if self.take("NAMES") { "client_encoding".into() } else { self.setting()? };
        self.assignment();
        if self.take("DEFAULT") || (name == "timezone" && self.take("LOCAL")) {
            return Ok(Statement::Set { name, value: None, local });
        }
        let mut values = vec![self.value()?];
        while self.0.consume_token(&Token::Comma) {
            values.push(self.value()?);
        }
        if name == "search_path" {
            values = values.iter().map(|schema| quote_schema(schema)).collect();
        }
        Ok(Statement::Set { name, value: Some(values.join(", ")), local })
    }

    fn assignment(&mut self) {
        if !self.0.consume_token(&Token::Eq) {
            self.take("TO");
        }
    }

    fn value(&mut self) -> Result<String> {
        let negative = !self.0.consume_token(&Token::Plus) && self.0.consume_token(&Token::Minus);
        let value = match &self.0.peek_token_ref().token {
            Token::Number(digits, _) if negative => format!("-{digits}"),
            _ if negative => return self.expected("a number"),
            Token::Number(text, _) | Token::SingleQuotedString(text) | Token::EscapedStringLiteral(text) => {
                text.clone()
            }
            Token::Word(_) => return self.name(),
            _ => return self.expected("a value"),
        };
        self.0.advance_token();
        Ok(value)
    }

    fn discard(&mut self) -> Result<Statement> {
        Ok(if self.take("ALL") {
            Statement::DiscardAll
        } else if self.take("PLANS") {
            Statement::ClearNothing("DISCARD PLANS")
        } else if self.take("SEQUENCES") {
            Statement::ClearNothing("DISCARD SEQUENCES")
        } else if self.take("TEMP") || self.take("TEMPORARY") {
            Statement::ClearNothing("DISCARD TEMP")
        } else {
            return self.expected("ALL, PLANS, SEQUENCES or TEMP");
        })
    }
}

/// A schema's name as it stands in `search_path`.
pub fn quote_schema(schema: &str) -> String {
    let plain = |byte: u8| byte.is_ascii_lowercase() || byte.is_ascii_digit() || byte == b'_';
    if !schema.is_empty() && schema.bytes().all(plain) {
        schema.into()
    } else {
        format!("\"{}\"", schema.replace('"', "\"\""))
    }
}
