//! The pieces of JSON, written straight into a buffer.

use base64::Engine;
use base64::engine::general_purpose::STANDARD;

/// Writes UTF-8 as a JSON string.
#[inline]
pub fn string(out: &mut Vec<u8>, text: &[u8]) {
    out.reserve(text.len() + 2);
    out.push(b'"');
    // Without an early exit, the compiler checks many bytes at a time.
    match text.iter().fold(false, |found, &byte| found | needs_escape(byte)) {
        false => out.extend_from_slice(text),
        true => escaped(out, text),
    }
    out.push(b'"');
}

#[inline]
fn needs_escape(byte: u8) -> bool {
    (byte < 0x20) | (byte == b'"') | (byte == b'\\')
}

fn escaped(out: &mut Vec<u8>, mut text: &[u8]) {
    while let Some(at) = text.iter().position(|&byte| needs_escape(byte)) {
        out.extend_from_slice(&text[..at]);
        match text[at] {
            b'\n' => out.extend(b"\\n"),
            b'\r' => out.extend(b"\\r"),
            b'\t' => out.extend(b"\\t"),
            control @ ..0x20 => out.extend(format!("\\u{control:04x}").bytes()),
            special => out.extend([b'\\', special]),
        }
        text = &text[at + 1..];
    }
    out.extend_from_slice(text);
}

/// `text` as a JSON string, for what is prepared once.
pub fn quoted(text: &str) -> String {
    serde_json::Value::from(text).to_string()
}

#[inline]
pub fn integer(out: &mut Vec<u8>, value: impl itoa::Integer) {
    out.extend_from_slice(itoa::Buffer::new().format(value).as_bytes());
}

/// Writes PostgreSQL's text for a float: a number, or a string for NaN and the infinities.
#[inline]
pub fn float(out: &mut Vec<u8>, text: &[u8]) {
    match text.last() {
        Some(b'0'..=b'9') => out.extend_from_slice(text),
        _ => string(out, text),
    }
}

#[inline]
pub fn boolean(out: &mut Vec<u8>, value: bool) {
    out.extend_from_slice(if value { b"true" } else { b"false" });
}

pub fn base64(out: &mut Vec<u8>, bytes: &[u8]) {
    out.push(b'"');
    let start = out.len();
    out.resize(start + bytes.len().div_ceil(3) * 4, 0);
    STANDARD.encode_slice(bytes, &mut out[start..]).expect("there is room");
    out.push(b'"');
}

/// Ends an object or an array whose every member was written with a comma after it.
#[inline]
pub fn close(out: &mut Vec<u8>, bracket: u8) {
    match out.last_mut() {
        Some(last @ b',') => *last = bracket,
        _ => out.push(bracket),
    }
}
