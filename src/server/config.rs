//! The flags of `serve`.

use std::path::PathBuf;

use clap::builder::BoolishValueParser;

use crate::cluster;

const EXAMPLES: &str = "\
Environment:
  AFTERCOMMIT_PASSWORD        The password of admin, on the first start [default: made up, in <data-dir>/pgpass]
  AFTERCOMMIT_CLUSTER_SECRET  What members prove to each other

Examples:
  aftercommit serve --init setup.sql
  aftercommit serve --listen 0.0.0.0:1527 --tls-cert server.crt --tls-key server.key --http 0.0.0.0:9527
  aftercommit serve --name b --peer-listen 10.0.0.2:1528 --join 10.0.0.1:1528";

/// Runs the server
#[derive(Clone, clap::Parser)]
#[command(after_help = EXAMPLES)]
pub struct Config {
    /// Where the journal, the queues and the definitions are kept
    #[arg(long, env = "AFTERCOMMIT_DATA_DIR", value_name = "DIR", default_value = "./data")]
    pub data_dir: PathBuf,
    /// Where to accept PostgreSQL clients
    #[arg(long, env = "AFTERCOMMIT_LISTEN", value_name = "ADDR", default_value = "127.0.0.1:1527")]
    pub listen: String,
    /// A script to run once, on a new data directory
    #[arg(long, env = "AFTERCOMMIT_INIT", value_name = "FILE.sql")]
    pub init: Option<PathBuf>,
    /// Where listeners that are programs are found
    #[arg(long, env = "AFTERCOMMIT_LISTENER_DIR", value_name = "DIR", default_value = "./listeners")]
    pub listener_dir: PathBuf,
    /// Where to serve /healthz, /readyz, /metrics and the status page
    #[arg(long, env = "AFTERCOMMIT_HTTP", value_name = "ADDR")]
    pub http: Option<String>,
    /// A certificate chain in PEM form. With it, clients and --http must use TLS
    #[arg(long, env = "AFTERCOMMIT_TLS_CERT", value_name = "FILE", requires = "tls_key")]
    pub tls_cert: Option<PathBuf>,
    /// The certificate's private key in PEM form
    #[arg(long, env = "AFTERCOMMIT_TLS_KEY", value_name = "FILE", requires = "tls_cert")]
    pub tls_key: Option<PathBuf>,
    /// Listen beyond loopback without TLS
    #[arg(long, env = "AFTERCOMMIT_ALLOW_PLAINTEXT", value_parser = BoolishValueParser::new())]
    pub allow_plaintext: bool,
    /// The memory that the rows of hosted tables may take
    #[arg(long, env = "AFTERCOMMIT_MAX_TABLE_MEMORY", value_name = "MB", default_value_t = 1024)]
    pub max_table_memory: u32,
    /// How many clients may be logged in at once. Admins get three more
    #[arg(long, env = "AFTERCOMMIT_MAX_CONNECTIONS", value_name = "N", default_value_t = 1000)]
    pub max_connections: u32,
    /// How long a client may take to log in
    #[arg(long, env = "AFTERCOMMIT_LOGIN_TIMEOUT", value_name = "SECONDS", default_value_t = 60)]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub login_timeout: u32,
    #[command(flatten)]
    pub cluster: cluster::Config,
    /// Never a flag, since any user can read a command line.
    #[arg(skip = std::env::var("AFTERCOMMIT_PASSWORD").ok().filter(|password| !password.is_empty()))]
    pub password: Option<String>,
}
