//! The one error type: a PostgreSQL SQLSTATE, what went wrong, and what to do about it.
//!
//! Errors reach clients, logs, views and other members, so their text never holds a secret.

use std::path::Path;
use std::{fmt, io};

use serde::{Deserialize, Serialize};

pub type Result<T, E = Error> = std::result::Result<T, E>;

/// A five-character SQLSTATE.
#[derive(Clone, Copy, PartialEq, Eq, Serialize, Deserialize)]
pub struct Code([u8; 5]);

macro_rules! codes {
    ($($name:ident = $code:literal,)*) => {
        impl Code { $(pub const $name: Code = Code(*$code);)* }
    };
}

codes! {
    NOTICE = b"00000",
    WARNING = b"01000",
    CANNOT_CONNECT = b"08001",
    CONNECTION_FAILURE = b"08006",
    PROTOCOL_VIOLATION = b"08P01",
    NOT_SUPPORTED = b"0A000",
    CARDINALITY_VIOLATION = b"21000",
    DATA_EXCEPTION = b"22000",
    STRING_TOO_LONG = b"22001",
    NUMBER_OUT_OF_RANGE = b"22003",
    NULL_NOT_ALLOWED = b"22004",
    INVALID_DATETIME = b"22007",
    DATETIME_OVERFLOW = b"22008",
    DIVISION_BY_ZERO = b"22012",
    INVALID_CHARACTER = b"22021",
    INVALID_PARAMETER = b"22023",
    INVALID_TEXT = b"22P02",
    INVALID_BINARY = b"22P03",
    BAD_COPY_FORMAT = b"22P04",
    NOT_NULL_VIOLATION = b"23502",
    UNIQUE_VIOLATION = b"23505",
    CHECK_VIOLATION = b"23514",
    ACTIVE_TRANSACTION = b"25001",
    READ_ONLY_TRANSACTION = b"25006",
    NO_ACTIVE_TRANSACTION = b"25P01",
    FAILED_TRANSACTION = b"25P02",
    IDLE_TRANSACTION_TIMEOUT = b"25P03",
    UNDEFINED_STATEMENT = b"26000",
    INVALID_AUTHORIZATION = b"28000",
    INVALID_PASSWORD = b"28P01",
    DEPENDENT_OBJECTS = b"2BP01",
    UNDEFINED_PORTAL = b"34000",
    UNDEFINED_SAVEPOINT = b"3B001",
    UNDEFINED_SCHEMA = b"3F000",
    SERIALIZATION_FAILURE = b"40001",
    OUTCOME_UNKNOWN = b"40003",
    DEADLOCK = b"40P01",
    INSUFFICIENT_PRIVILEGE = b"42501",
    SYNTAX_ERROR = b"42601",
    INVALID_NAME = b"42602",
    NAME_TOO_LONG = b"42622",
    DUPLICATE_COLUMN = b"42701",
    UNDEFINED_COLUMN = b"42703",
    UNDEFINED_OBJECT = b"42704",
    DUPLICATE_OBJECT = b"42710",
    GROUPING_ERROR = b"42803",
    DATATYPE_MISMATCH = b"42804",
    WRONG_OBJECT_TYPE = b"42809",
    CANNOT_CAST = b"42846",
    UNDEFINED_FUNCTION = b"42883",
    UNDEFINED_TABLE = b"42P01",
    UNDEFINED_PARAMETER = b"42P02",
    DUPLICATE_STATEMENT = b"42P05",
    DUPLICATE_SCHEMA = b"42P06",
    DUPLICATE_TABLE = b"42P07",
    INVALID_COLUMN_REFERENCE = b"42P10",
    INVALID_TABLE_DEFINITION = b"42P16",
    DISK_FULL = b"53100",
    OUT_OF_MEMORY = b"53200",
    TOO_MANY_CONNECTIONS = b"53300",
    LIMIT_EXCEEDED = b"54000",
    TOO_COMPLEX = b"54001",
    WRONG_STATE = b"55000",
    OBJECT_IN_USE = b"55006",
    CANCELED = b"57014",
    SHUTTING_DOWN = b"57P01",
    NO_QUORUM = b"57P03",
    IO_ERROR = b"58030",
    UNDEFINED_FILE = b"58P01",
    INTERNAL = b"XX000",
    CORRUPTED = b"XX001",
}

impl Code {
    /// A SQLSTATE that has no name here, such as one that another database reported.
    pub fn from_text(text: &str) -> Code {
        text.as_bytes().try_into().map_or(Code::INTERNAL, Code)
    }

    pub fn as_str(&self) -> &str {
        str::from_utf8(&self.0).unwrap_or("XX000")
    }
}

impl fmt::Debug for Code {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.as_str())
    }
}

/// Boxed, so that a `Result` stays small on the paths where nothing fails.
#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Error(Box<Details>);

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct Details {
    pub code: Code,
    pub message: String,
    pub detail: Option<String>,
    /// The remedy.
    pub hint: Option<String>,
    /// Counted in characters of the statement's text, from 1.
    pub position: Option<usize>,
}

impl Error {
    pub fn new(code: Code, message: impl Into<String>) -> Error {
        let message = message.into();
        Error(Box::new(Details { code, message, detail: None, hint: None, position: None }))
    }

    pub fn io(path: &Path, cause: io::Error) -> Error {
        Error::from(cause).context(path.display())
    }

    pub fn with_hint(mut self, hint: impl Into<String>) -> Error {
        self.0.hint = Some(hint.into());
        self
    }

    pub fn with_detail(mut self, detail: impl Into<String>) -> Error {
        self.0.detail = Some(detail.into());
        self
    }

    pub fn at(mut self, position: usize) -> Error {
        self.0.position = Some(position);
        self
    }

    /// Puts what was being done in front of the message.
    pub fn context(mut self, context: impl fmt::Display) -> Error {
        self.0.message = format!("{context}: {}", self.0.message);
        self
    }

    pub fn with_code(mut self, code: Code) -> Error {
        self.0.code = code;
        self
    }

    /// For what is found wrong in a stored expression, whose positions are not the statement's.
    pub fn without_position(mut self) -> Error {
        self.0.position = None;
        self
    }
}

impl std::ops::Deref for Error {
    type Target = Details;

    fn deref(&self) -> &Details {
        &self.0
    }
}

/// One line with the cause and the remedy, for logs and views.
impl fmt::Display for Error {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(&self.message)?;
        if let Some(detail) = &self.detail {
            write!(f, " ({detail})")?;
        }
        match &self.hint {
            Some(hint) => write!(f, ". {hint}"),
            None => Ok(()),
        }
    }
}

impl std::error::Error for Error {}

impl From<io::Error> for Error {
    fn from(cause: io::Error) -> Error {
        let code = match cause.kind() {
            io::ErrorKind::StorageFull | io::ErrorKind::QuotaExceeded => Code::DISK_FULL,
            io::ErrorKind::NotFound => Code::UNDEFINED_FILE,
            _ => Code::IO_ERROR,
        };
        Error::new(code, cause.to_string())
    }
}
