//! `COPY`, with its options in parentheses or in the older form without.

use sqlparser::tokenizer::Token;

use super::{CopyFormat, Heading, Statement, is_next, names, refuse, rows, unsupported};
use crate::error::{Code, Error, Result};
use crate::sql::Reader;

pub fn parse(reader: &mut Reader) -> Result<Statement> {
    let query = if reader.consume_token(&Token::LParen) {
        let query = reader.expect_word("SELECT").and_then(|()| rows::select(reader))?;
        reader.symbol(Token::RParen)?;
        query
    } else {
        let (table, columns) = (names::table(reader)?, rows::columns(reader)?);
        if reader.word("FROM") {
            return Ok(Statement::CopyFrom { table, columns, format: format(reader, "STDIN")? });
        }
        rows::select_all(table, columns)
    };
    reader.expect_word("TO")?;
    Ok(Statement::CopyTo { query, format: format(reader, "STDOUT")? })
}

#[derive(Default)]
struct Options {
    csv: bool,
    header: Option<Heading>,
    delimiter: Option<u8>,
    quote: Option<u8>,
    escape: Option<u8>,
    null: Option<String>,
}

fn format(reader: &mut Reader, stream: &str) -> Result<CopyFormat> {
    if !reader.word(stream) {
        return Err(unsupported(reader, "COPY with a file or program of the server's")
            .with_hint(format!("Use {stream}, as psql's \\copy does.")));
    }
    _ = reader.word("WITH");
    let mut options = Options::default();
    if is_next(reader, Token::LParen) {
        reader.list(|reader| options.read(reader))?;
    }
    while !reader.at_end() {
        options.read(reader)?;
    }
    options.finish()
}

impl Options {
    fn read(&mut self, reader: &mut Reader) -> Result<()> {
        const NAMES: &[&str] =
            &["FORMAT", "CSV", "HEADER", "DELIMITER", "QUOTE", "ESCAPE", "NULL", "FREEZE", "ENCODING"];
        refuse(
            reader,
            &["BINARY", "FORCE", "FORCE_QUOTE", "FORCE_NULL", "FORCE_NOT_NULL", "ON_ERROR", "DEFAULT", "WHERE"],
        )?;
        let name = reader.one_of("an option of COPY", NAMES)?;
        _ = reader.word("AS");
        match name {
            "CSV" => self.csv = true,
            "FORMAT" => match reader.value("a format")?.to_ascii_lowercase().as_str() {
                format @ ("csv" | "text") => self.csv = format == "csv",
                format => {
                    return Err(unsupported(reader, &format!("the format {format}")).with_hint("Use text or csv."));
                }
            },
            "HEADER" if reader.word("MATCH") => self.header = Some(Heading::Match),
            "HEADER" => self.header = switch(reader).then_some(Heading::Present),
            "FREEZE" => _ = switch(reader),
            "DELIMITER" => self.delimiter = Some(character(reader, name)?),
            "QUOTE" => self.quote = Some(character(reader, name)?),
            "ESCAPE" => self.escape = Some(character(reader, name)?),
            "NULL" => self.null = Some(reader.string()?),
            _ if reader.string()?.replace('-', "").eq_ignore_ascii_case("utf8") => {}
            _ => return Err(unsupported(reader, "this encoding").with_hint("Convert the file to UTF-8.")),
        }
        Ok(())
    }

    fn finish(self) -> Result<CopyFormat> {
        let Options { csv, header, delimiter, quote, escape, null } = self;
        let format = CopyFormat {
            csv,
            header: header.unwrap_or(Heading::Absent),
            delimiter: delimiter.unwrap_or(if csv { b',' } else { b'\t' }),
            quote: quote.unwrap_or(b'"'),
            escape: escape.or(quote).unwrap_or(b'"'),
            null: null.unwrap_or_else(|| if csv { "" } else { "\\N" }.into()),
        };
        let problem = match format.delimiter {
            _ if !csv && quote.or(escape).is_some() => "QUOTE and ESCAPE need the format csv",
            b'\\' | b'.' | b'a'..=b'z' | b'0'..=b'9' if !csv => "this delimiter would be taken for part of an escape",
            delimiter if csv && delimiter == format.quote => "the delimiter and the quote must differ",
            delimiter if format.null.contains([delimiter.into(), '\r', '\n']) => {
                "NULL cannot hold the delimiter or a line break"
            }
            _ => return Ok(format),
        };
        Err(Error::new(Code::INVALID_PARAMETER, format!("COPY: {problem}")))
    }
}

/// A boolean that is true when it is left out.
fn switch(reader: &mut Reader) -> bool {
    let value = reader.peek_token_ref().token.to_string().trim_matches('\'').to_ascii_lowercase();
    let (on, off) = (["true", "on", "1"].contains(&value.as_str()), ["false", "off", "0"].contains(&value.as_str()));
    if on || off {
        reader.advance_token();
    }
    !off
}

fn character(reader: &mut Reader, option: &str) -> Result<u8> {
    match *reader.string()?.as_bytes() {
        [byte] if byte != b'\r' && byte != b'\n' => Ok(byte),
        _ => Err(Error::new(
            Code::NOT_SUPPORTED,
            format!("COPY's {option} must be one ASCII character, and no line break"),
        )),
    }
}
