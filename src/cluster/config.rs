//! The command-line flags that make a server a member.

use crate::sql::Name;

/// The environment variable that holds what members prove to each other.
pub const SECRET_VARIABLE: &str = "AFTERCOMMIT_CLUSTER_SECRET";

#[derive(Clone, Default, clap::Args)]
#[group(id = "cluster")]
pub struct Config {
    /// This member's name [default: the name that the data directory has, or else the host's]
    #[arg(long, env = "AFTERCOMMIT_NAME", value_parser = name)]
    pub name: Option<Name>,
    /// The server groups that this member is in, besides `default`
    #[arg(long, env = "AFTERCOMMIT_SERVER_GROUPS", value_name = "A,B", value_delimiter = ',', value_parser = name)]
    pub server_groups: Vec<Name>,
    /// Where to accept other members; needs AFTERCOMMIT_CLUSTER_SECRET
    #[arg(long, env = "AFTERCOMMIT_PEER_LISTEN", value_name = "ADDR", value_parser = address)]
    pub peer_listen: Option<String>,
    /// Where other members reach this one [default: as --peer-listen]
    #[arg(long, env = "AFTERCOMMIT_PEER_ADVERTISE", value_name = "ADDR", value_parser = address, requires = "peer_listen")]
    pub peer_advertise: Option<String>,
    /// Peer addresses of the cluster that a new data directory joins
    #[arg(long, env = "AFTERCOMMIT_JOIN", value_name = "ADDR,...", value_delimiter = ',', value_parser = address, requires = "peer_listen")]
    pub join: Vec<String>,
    /// Never a flag, since any user can read a command line.
    #[arg(skip = std::env::var(SECRET_VARIABLE).ok())]
    pub secret: Option<String>,
    /// Where this member accepts clients, for `SYS.MEMBERS`.
    #[arg(skip)]
    pub client_address: String,
}

fn name(text: &str) -> Result<Name, String> {
    let text = text.trim();
    let is_plain = text.chars().all(|letter| letter.is_alphanumeric() || "_-.".contains(letter));
    match is_plain && (1..=128).contains(&text.len()) {
        true => Ok(Name::new(text)),
        false => Err("a name is 1 to 128 letters, digits, dots, hyphens and underscores".into()),
    }
}

fn address(text: &str) -> Result<String, String> {
    let text = text.trim();
    match text.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(text.into()),
        _ => Err("an address is host:port, such as 10.0.0.1:1528".into()),
    }
}
