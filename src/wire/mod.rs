//! The PostgreSQL protocol and login.
