//! Reads the fields of a protocol message. One that is cut short is an error, never a panic.

use crate::error::{Code, Error, Result};

pub struct Cursor<'a>(pub &'a [u8]);

impl<'a> Cursor<'a> {
    #[inline]
    pub fn u8(&mut self) -> Result<u8> {
        self.array().map(u8::from_be_bytes)
    }

    #[inline]
    pub fn u16(&mut self) -> Result<u16> {
        self.array().map(u16::from_be_bytes)
    }

    #[inline]
    pub fn u32(&mut self) -> Result<u32> {
        self.array().map(u32::from_be_bytes)
    }

    #[inline]
    pub fn u64(&mut self) -> Result<u64> {
        self.array().map(u64::from_be_bytes)
    }

    #[inline]
    pub fn bytes(&mut self, count: usize) -> Result<&'a [u8]> {
        self.0.split_off(..count).ok_or_else(malformed)
    }

    /// Text that ends in a zero byte.
    pub fn text(&mut self) -> Result<&'a str> {
        let length = memchr::memchr(0, self.0).ok_or_else(malformed)?;
        str::from_utf8(&self.bytes(length + 1)?[..length]).map_err(|_| not_utf8())
    }

    #[inline]
    fn array<const N: usize>(&mut self) -> Result<[u8; N]> {
        let (field, rest) = self.0.split_first_chunk().ok_or_else(malformed)?;
        self.0 = rest;
        Ok(*field)
    }
}

#[inline]
pub fn check_utf8(text: &[u8]) -> Result<()> {
    if text.is_ascii() || str::from_utf8(text).is_ok() { Ok(()) } else { Err(not_utf8()) }
}

#[cold]
fn not_utf8() -> Error {
    Error::new(Code::INVALID_CHARACTER, "the server sent text that is not UTF-8")
        .with_hint("Correct the value at the source, and then call SYS.RESYNC_SOURCE.")
}

#[cold]
pub fn malformed() -> Error {
    Error::new(Code::PROTOCOL_VIOLATION, "the server sent a malformed message")
}
