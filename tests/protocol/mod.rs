//! The server as its clients and operators meet it: protocol, drivers, security and command line.

mod clients;
mod command_line;
mod docker;
mod limits;
mod messages;
mod raw;
mod security;
mod sessions;
mod values;
