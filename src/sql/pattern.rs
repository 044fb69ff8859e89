//! Patterns that choose tables and columns, such as `public.*, sales.order*`.
//!
//! Case is ignored, `*` stands for one or more characters, and a pattern that leaves out the
//! schema matches in any.

use std::fmt;

use serde::{Deserialize, Serialize};

use crate::event::TableName;

#[derive(Clone, Debug, PartialEq, Eq, PartialOrd, Ord, Serialize, Deserialize)]
pub struct Pattern(String);

impl Pattern {
    pub fn new(text: &str) -> Pattern {
        Pattern(text.trim().to_lowercase())
    }

    pub fn matches(&self, table: &TableName) -> bool {
        match self.0.contains('.') {
            true => glob(&self.0, &table.to_string()),
            false => glob(&self.0, &table.name),
        }
    }

    /// For patterns of the form `schema.table.column`, `table.column` or `column`.
    pub fn matches_column(&self, table: &TableName, column: &str) -> bool {
        match self.0.matches('.').count() {
            0 => glob(&self.0, column),
            1 => glob(&self.0, &format!("{}.{column}", table.name)),
            _ => glob(&self.0, &format!("{table}.{column}")),
        }
    }

    pub fn has_wildcard(&self) -> bool {
        self.0.contains('*')
    }
}

impl fmt::Display for Pattern {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.0)
    }
}

/// Takes each literal part at its earliest place, which leaves the most room for the rest.
fn glob(pattern: &str, text: &str) -> bool {
    let text = text.to_lowercase();
    let mut parts = pattern.split('*');
    let Some(mut rest) = text.strip_prefix(parts.next().unwrap_or_default()) else {
        return false;
    };
    let mut parts = parts.peekable();
    while let Some(part) = parts.next() {
        let mut after_star = rest.chars();
        if after_star.next().is_none() {
            return false;
        }
        if parts.peek().is_none() {
            return after_star.as_str().ends_with(part);
        }
        match after_star.as_str().split_once(part) {
            Some((_, later)) => rest = later,
            None => return false,
        }
    }
    rest.is_empty()
}

/// A comma-separated list of patterns.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct Patterns(pub Vec<Pattern>);

impl Patterns {
    pub fn parse(list: &str) -> Patterns {
        Patterns(list.split(',').filter(|text| !text.trim().is_empty()).map(Pattern::new).collect())
    }

    pub fn is_empty(&self) -> bool {
        self.0.is_empty()
    }

    pub fn matches(&self, table: &TableName) -> bool {
        self.0.iter().any(|pattern| pattern.matches(table))
    }

    pub fn matches_column(&self, table: &TableName, column: &str) -> bool {
        self.0.iter().any(|pattern| pattern.matches_column(table, column))
    }
}

impl fmt::Display for Patterns {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let texts: Vec<&str> = self.0.iter().map(|pattern| pattern.0.as_str()).collect();
        f.write_str(&texts.join(", "))
    }
}

/// `INCLUDE` and `EXCLUDE`. An empty `INCLUDE` takes every table, and exclusion wins.
#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub struct TableFilter {
    pub include: Patterns,
    pub exclude: Patterns,
}

impl TableFilter {
    pub fn accepts(&self, table: &TableName) -> bool {
        (self.include.is_empty() || self.include.matches(table)) && !self.exclude.matches(table)
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn a_star_is_one_or_more_characters_and_case_is_ignored() {
        let table = TableName::new("Sales", "Größe_Orders");
        for pattern in ["*", "sales.*", "GRÖßE_*", "*.gr*e*s", " sales.größe_orders\r\n"] {
            assert!(Pattern::new(pattern).matches(&table), "{pattern}");
        }
        for pattern in ["größe_orders*", "*größe_orders", "sales", "public.*", "gr**ße_orders"] {
            assert!(!Pattern::new(pattern).matches(&table), "{pattern}");
        }
    }

    #[test]
    fn exclusion_wins() {
        let filter =
            TableFilter { include: Patterns::parse("public.*,\n sales.order*"), exclude: Patterns::parse("*_scratch") };
        assert!(filter.accepts(&TableName::new("sales", "orders")));
        assert!(!filter.accepts(&TableName::new("public", "a_scratch")));
        assert!(!filter.accepts(&TableName::new("sales", "order")));
    }
}
