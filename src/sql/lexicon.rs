//! What sqlparser's tokenizer is told about PostgreSQL's words, strings and operators.
//!
//! Its own dialect for PostgreSQL joins any run of symbols into one operator, and so misreads
//! `x>-1` and `a||--comment`. Nobody can define operators here, so each ends where a known one does.

use std::any::TypeId;

use sqlparser::dialect::{Dialect, PostgreSqlDialect};

#[derive(Debug)]
pub struct Lexicon;

impl Dialect for Lexicon {
    /// The tokenizer asks this to let a carriage return end a comment.
    fn dialect(&self) -> TypeId {
        TypeId::of::<PostgreSqlDialect>()
    }

    fn is_identifier_start(&self, character: char) -> bool {
        PostgreSqlDialect {}.is_identifier_start(character)
    }

    fn is_identifier_part(&self, character: char) -> bool {
        PostgreSqlDialect {}.is_identifier_part(character)
    }

    fn is_delimited_identifier_start(&self, character: char) -> bool {
        character == '"'
    }

    fn supports_nested_comments(&self) -> bool {
        true
    }

    fn supports_non_decimal_integer_literals(&self) -> bool {
        true
    }

    fn supports_numeric_literal_underscores(&self) -> bool {
        true
    }

    fn supports_string_escape_constant(&self) -> bool {
        true
    }

    fn supports_unicode_string_literal(&self) -> bool {
        true
    }
}
