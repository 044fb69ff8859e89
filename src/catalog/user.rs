//! What `CREATE USER` defines. The password itself is never kept.

use serde::{Deserialize, Serialize};

use crate::sql::Role;

#[derive(Clone, Debug, PartialEq, Serialize, Deserialize)]
pub struct User {
    pub name: String,
    pub role: Role,
}
