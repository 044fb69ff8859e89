//! PostgreSQL's text for arrays, such as `[0:1]={{a,NULL},{"b,c",""}}`.

use std::borrow::Cow;

/// PostgreSQL allows no more.
const MAX_DIMENSIONS: usize = 6;

#[derive(Debug, PartialEq)]
pub enum ArrayItem<'a> {
    Null,
    Text(Cow<'a, str>),
    Nested(Vec<ArrayItem<'a>>),
}

/// The items of an array as PostgreSQL prints it, without its bounds. `None` if the text is no array.
pub fn parse_array(text: &str, delimiter: u8) -> Option<Vec<ArrayItem<'_>>> {
    let rest = if text.starts_with('[') { text.split_once('=')?.1 } else { text };
    let mut parser = Parser { rest, delimiter: char::from(delimiter) };
    let items = parser.list(1)?;
    parser.rest.is_empty().then_some(items)
}

struct Parser<'a> {
    rest: &'a str,
    delimiter: char,
}

impl<'a> Parser<'a> {
    fn eat(&mut self, expected: char) -> Option<()> {
        self.rest = self.rest.strip_prefix(expected)?;
        Some(())
    }

    fn list(&mut self, dimension: usize) -> Option<Vec<ArrayItem<'a>>> {
        self.eat('{').filter(|()| dimension <= MAX_DIMENSIONS)?;
        let mut items = Vec::new();
        while self.eat('}').is_none() {
            if !items.is_empty() {
                self.eat(self.delimiter)?;
            }
            items.push(match self.rest.as_bytes().first()? {
                b'{' => ArrayItem::Nested(self.list(dimension + 1)?),
                b'"' => ArrayItem::Text(self.quoted()?),
                _ => self.bare()?,
            });
        }
        Some(items)
    }

    fn bare(&mut self) -> Option<ArrayItem<'a>> {
        let (text, rest) = self.rest.split_at(self.rest.find([self.delimiter, '}'])?);
        self.rest = rest;
        Some(if text == "NULL" { ArrayItem::Null } else { ArrayItem::Text(text.into()) })
    }

    fn quoted(&mut self) -> Option<Cow<'a, str>> {
        let (text, rest) = unquote(self.rest)?;
        self.rest = rest;
        Some(text)
    }
}

/// The double-quoted text that opens `input`, without its backslash escapes, and what follows it.
pub(super) fn unquote(input: &str) -> Option<(Cow<'_, str>, &str)> {
    let mut rest = input.strip_prefix('"')?;
    let mut unescaped = String::new();
    loop {
        let (plain, special) = rest.split_at(rest.find(['"', '\\'])?);
        let mut after = special.chars();
        if after.next() == Some('"') {
            let text = if unescaped.is_empty() { plain.into() } else { (unescaped + plain).into() };
            return Some((text, after.as_str()));
        }
        unescaped.push_str(plain);
        unescaped.push(after.next()?);
        rest = after.as_str();
    }
}

#[cfg(test)]
mod tests {
    use super::ArrayItem::{Nested, Null, Text};
    use super::*;

    #[test]
    fn bounds_nesting_and_nulls_are_told_apart() {
        assert_eq!(parse_array("[-1:0]={p,q}", b','), Some(vec![Text("p".into()), Text("q".into())]));
        assert_eq!(parse_array("{}", b','), Some(vec![]));
        let first = Nested(vec![Text("".into()), Null]);
        let second = Nested(vec![Text("NULL".into()), Text(r#"r,"é\"#.into())]);
        assert_eq!(parse_array(r#"{{"",NULL},{"NULL","r,\"é\\"}}"#, b','), Some(vec![first, second]));
        assert_eq!(parse_array("{(1,1);(2,2)}", b';'), Some(vec![Text("(1,1)".into()), Text("(2,2)".into())]));
    }

    #[test]
    fn other_text_is_no_array() {
        for text in ["", "1 2", "{a", "{\"a}", "{a}b", "{\"a\"b}", "{{{{{{{1}}}}}}}"] {
            assert_eq!(parse_array(text, b','), None, "{text}");
        }
    }
}
