//! The command line, and what only a process of our own may set up: logs, signals and limits.

use std::io::{self, IsTerminal, Write};
use std::path::{Path, PathBuf};
use std::process::ExitCode;

use clap::{CommandFactory, Parser};
use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
use rustix::termios::{LocalModes, OptionalActions, tcgetattr, tcsetattr};
use tokio::signal::unix::{SignalKind, signal};
use tracing::level_filters::LevelFilter;
use tracing_subscriber::filter::Targets;
use tracing_subscriber::prelude::*;

use super::{Config, data_dir, serve};
use crate::connect::secret;
use crate::error::{Code, Error, Result};
use crate::listener::Classes;

/// Statements are parsed and evaluated by recursion, to a limited depth.
const STACK_BYTES: usize = 16 << 20;

const EXAMPLES: &str = "\
Examples:
  aftercommit serve                             Start, and print a psql command that connects
  aftercommit serve --init setup.sql            Also run a script, on the first start only
  aftercommit encrypt-password --user app       Make a value for secret= in INITPARAMS
  source <(aftercommit completions bash)        Complete commands and flags in this shell";

#[derive(Parser)]
#[command(name = "aftercommit", version, about, after_help = EXAMPLES)]
enum Command {
    /// Run the server
    Serve {
        #[command(flatten)]
        config: Box<Config>,
        #[command(flatten)]
        logs: Logs,
    },
    /// Read a password from standard input, and print the value of secret= that stands for it
    EncryptPassword {
        /// The user that the password belongs to, spelt as in INITPARAMS [default: none]
        #[arg(long, env = "AFTERCOMMIT_USER")]
        user: Option<String>,
        /// The data directory of any member, running or not
        #[arg(long, env = "AFTERCOMMIT_DATA_DIR", value_name = "DIR", default_value = "./data")]
        data_dir: PathBuf,
    },
    /// Print a shell's completion script
    Completions { shell: clap_complete::Shell },
}

#[derive(clap::Args)]
struct Logs {
    /// The form of the log, which goes to standard error
    #[arg(long, env = "AFTERCOMMIT_LOG_FORMAT", value_name = "FORMAT", default_value = "text", ignore_case = true)]
    log_format: LogFormat,
    /// The least that is logged: error, warn, info or debug
    #[arg(long, env = "AFTERCOMMIT_LOG_LEVEL", value_name = "LEVEL", default_value = "info")]
    log_level: LevelFilter,
}

#[derive(Clone, Copy, clap::ValueEnum)]
enum LogFormat {
    Text,
    Json,
}

/// The whole `aftercommit` command, with the listener classes that `register` adds.
pub fn main(register: impl FnOnce(&mut Classes)) -> ExitCode {
    let result = match Command::parse() {
        Command::Serve { config, logs } => {
            logs.start();
            run(*config, register).map_err(|error| tracing::error!("{error}"))
        }
        Command::EncryptPassword { user, data_dir } => {
            encrypt_password(&data_dir, &user.unwrap_or_default()).map_err(|error| eprintln!("error: {error}"))
        }
        Command::Completions { shell } => {
            let mut script = Vec::new();
            clap_complete::generate(shell, &mut Command::command(), "aftercommit", &mut script);
            io::stdout().write_all(&script).map_err(|cause| eprintln!("error: {cause}"))
        }
    };
    if result.is_ok() { ExitCode::SUCCESS } else { ExitCode::FAILURE }
}

fn run(config: Config, register: impl FnOnce(&mut Classes)) -> Result<()> {
    // The usual 1,024 open files are fewer than the clients that may connect.
    let Rlimit { maximum, .. } = getrlimit(Resource::Nofile);
    if let Err(cause) = setrlimit(Resource::Nofile, Rlimit { current: maximum, maximum }) {
        tracing::debug!("cannot raise the limit on open files: {cause}");
    }
    let runtime = tokio::runtime::Builder::new_multi_thread().enable_all().thread_stack_size(STACK_BYTES).build()?;
    let result = runtime.block_on(async {
        let (mut terminate, mut interrupt) = (signal(SignalKind::terminate())?, signal(SignalKind::interrupt())?);
        let stop = async move {
            tokio::select! {
                _ = terminate.recv() => {}
                _ = interrupt.recv() => {}
            }
            // A second Ctrl-C does not wait. Like a crash, it loses nothing.
            tokio::spawn(async move { interrupt.recv().await.map(|()| std::process::exit(1)) });
        };
        serve(config, register, stop).await
    });
    // A listener's call that blocks must not hold up the exit.
    runtime.shutdown_timeout(std::time::Duration::from_secs(1));
    result
}

impl Logs {
    fn start(&self) {
        // Libraries log statements and their values below WARN. These log what we report better.
        let silent = ["openraft", "sled", "rustls", "rdkafka", "librdkafka"].map(|name| (name, LevelFilter::OFF));
        let filter = Targets::new().with_default(self.log_level.min(LevelFilter::WARN)).with_targets(silent);
        let logs = tracing_subscriber::registry().with(filter.with_target("aftercommit", self.log_level));
        let lines =
            tracing_subscriber::fmt::layer().with_writer(io::stderr).with_target(false).log_internal_errors(false);
        match self.log_format {
            LogFormat::Json => logs.with(lines.json().flatten_event(true)).init(),
            LogFormat::Text if io::stderr().is_terminal() => logs.with(lines).init(),
            LogFormat::Text => logs.with(lines.with_ansi(false)).init(),
        }
    }
}

fn encrypt_password(directory: &Path, user: &str) -> Result<()> {
    let key = data_dir::read_secret_key(directory)?;
    let line = read_password()?;
    let password = line.trim_start_matches('\u{feff}').trim_end_matches(['\r', '\n']);
    if password.is_empty() {
        return Err(Error::new(Code::INVALID_PARAMETER, "standard input held no password"));
    }
    Ok(writeln!(io::stdout(), "{}", secret::encrypt(&key, user, password))?)
}

/// A line of standard input, which a terminal does not show as it is typed.
fn read_password() -> io::Result<String> {
    let terminal = tcgetattr(io::stdin()).ok();
    if let Some(mut silent) = terminal.clone() {
        silent.local_modes = silent.local_modes.difference(LocalModes::ECHO).union(LocalModes::ECHONL);
        tcsetattr(io::stdin(), OptionalActions::Now, &silent)?;
        eprint!("Password: ");
    }
    let mut line = String::new();
    let read = io::stdin().read_line(&mut line);
    if let Some(terminal) = terminal {
        tcsetattr(io::stdin(), OptionalActions::Now, &terminal)?;
    }
    read.map(|_| line)
}
