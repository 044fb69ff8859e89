//! Events as listeners get them, and their encodings.

mod array;
mod event;
mod json;
mod json_text;
mod per_route;
mod value;

pub use array::{ArrayItem, parse_array};
pub use event::{Event, Route};
pub use json::{JsonEncoder, KeyOf, RowJson, event_json};
pub use per_route::PerRoute;
