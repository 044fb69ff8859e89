//! Events as listeners get them, and their encodings.
//!
//! An encoder works out what it can once for each route, and appends to the caller's buffer.

mod array;
pub mod avro;
mod choice;
mod debezium;
mod event;
mod json;
mod json_text;
mod per_route;
pub mod value;

pub use array::{ArrayItem, parse_array};
pub use choice::{Format, TextEncoder};
pub use event::{Event, Route};
pub use json::{JsonEncoder, RowJson, event_json};
pub use per_route::PerRoute;
