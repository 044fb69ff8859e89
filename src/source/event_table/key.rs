//! Reads `object_key`: `id=41`, `region=EU;id=41`, or the bare values `41` and `EU:41`.
//!
//! Names may come in any order and any case. Within a value, `\;` stands for `;` and `\\` for `\`.

use super::database::Key;

/// The values in the order of `columns`, or what is wrong.
pub fn parse(text: &str, columns: &[&str]) -> Result<Key, String> {
    let malformed = || {
        let form: Vec<String> = columns.iter().map(|column| format!("{column}=...")).collect();
        format!("object_key must be of the form {}", form.join(";"))
    };
    if !text.contains('=') {
        let values: Key = text.splitn(columns.len(), ':').map(str::to_owned).collect();
        return if values.len() == columns.len() && !text.is_empty() { Ok(values) } else { Err(malformed()) };
    }
    let mut values = vec![None; columns.len()];
    let mut rest = text;
    while !rest.trim().is_empty() {
        let (name, after) = rest.split_once('=').ok_or_else(malformed)?;
        let exact = columns.iter().position(|column| *column == name);
        let position = exact.or_else(|| columns.iter().position(|column| column.eq_ignore_ascii_case(name.trim())));
        let value;
        (value, rest) = split_value(after);
        if values[position.ok_or_else(malformed)?].replace(value).is_some() {
            return Err(malformed());
        }
    }
    values.into_iter().collect::<Option<_>>().ok_or_else(malformed)
}

/// The value up to the first bare `;`, and what follows that.
fn split_value(text: &str) -> (String, &str) {
    let mut value = String::with_capacity(text.len());
    let mut characters = text.chars();
    while let Some(character) = characters.next() {
        match character {
            ';' => break,
            '\\' if characters.as_str().starts_with([';', '\\']) => value.extend(characters.next()),
            _ => value.push(character),
        }
    }
    (value, characters.as_str())
}

#[cfg(test)]
mod tests {
    use super::parse;

    #[test]
    fn named_and_bare_values_come_in_the_order_of_the_key() {
        for text in ["region=EU;id=41", "ID=41; Region=EU;", "EU:41"] {
            assert_eq!(parse(text, &["region", "id"]).unwrap(), ["EU", "41"], "{text}");
        }
        assert_eq!(parse("10:30", &["at"]).unwrap(), ["10:30"]);
        assert_eq!(parse("id=", &["id"]).unwrap(), [""]);
        assert_eq!(parse(r"id=a\;b=c\\;n=\x", &["id", "n"]).unwrap(), [r"a;b=c\", r"\x"]);
    }

    #[test]
    fn a_key_must_name_each_column_once() {
        for text in ["", "41", "id=41", "id=1;id=2;region=EU", "region=EU;id=1;other=2", "region=EU;41"] {
            let reason = parse(text, &["region", "id"]).unwrap_err();
            assert_eq!(reason, "object_key must be of the form region=...;id=...", "{text}");
        }
    }
}
