//! A running program: requests to its input, answers from its output, and its errors into the log.

use std::io;
use std::process::Stdio;
use std::time::Duration;

use rustix::process::{Pid, Signal, kill_process_group};
use tokio::io::{AsyncBufRead, AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::process::{Child, ChildStderr, ChildStdin, ChildStdout, Command};
use tokio::time::timeout;

use crate::error::{Code, Error, Result};
use crate::sql::Name;

/// A longer line is cut into several.
const MAX_LINE_BYTES: u64 = 64 << 10;
const TIME_TO_EXIT: Duration = Duration::from_secs(3);

/// Dropping it kills the program, and what the program started.
pub struct Running {
    child: Child,
    input: ChildStdin,
    output: BufReader<ChildStdout>,
    _group: Group,
}

/// Dropping it kills a program of [`super::command`], and what that started.
pub struct Group(Pid);

impl Group {
    pub fn of(child: &Child) -> Group {
        Group(child.id().and_then(|id| Pid::from_raw(id as i32)).expect("it was not waited for"))
    }
}

impl Drop for Group {
    fn drop(&mut self) {
        // It fails only if they have all exited.
        kill_process_group(self.0, Signal::KILL).ok();
    }
}

impl Running {
    pub fn start(mut command: Command, listener: Name) -> Result<Running> {
        let spawned = command.stdin(Stdio::piped()).stdout(Stdio::piped()).stderr(Stdio::piped()).spawn();
        let mut child = spawned.map_err(|cause| {
            Error::from(cause).context("it cannot be run").with_hint(
                "A script must open with a #! line that names an installed interpreter, with no byte order mark \
                 before it and no carriage return after it.",
            )
        })?;
        let group = Group::of(&child);
        let (input, output, errors) = (child.stdin.take(), child.stdout.take(), child.stderr.take());
        tokio::spawn(log(BufReader::new(errors.expect("piped")), listener));
        Ok(Running {
            child,
            input: input.expect("piped"),
            output: BufReader::new(output.expect("piped")),
            _group: group,
        })
    }

    /// Sends a line, and returns the next line of output that is not blank.
    pub async fn ask(&mut self, request: &[u8], limit: Duration) -> Result<Vec<u8>> {
        let exchange = async {
            self.input.write_all(request).await?;
            loop {
                match read_line(&mut self.output).await? {
                    line if line.is_empty() => return Err(io::Error::from(io::ErrorKind::UnexpectedEof)),
                    line if line.trim_ascii().is_empty() => {}
                    line => return Ok(line),
                }
            }
        };
        match timeout(limit, exchange).await {
            Ok(Ok(answer)) => Ok(answer),
            Ok(Err(_)) => Err(match timeout(TIME_TO_EXIT, self.child.wait()).await {
                Ok(status) => ended(status?),
                Err(_) => Error::new(Code::CONNECTION_FAILURE, "it closed its input or its output"),
            }),
            Err(_) => Err(Error::new(
                Code::CONNECTION_FAILURE,
                format!("it gave no answer within {} s", limit.as_secs_f64()),
            )
            .with_hint(
                "A program must flush each answer. It can ask for more time with \"timeout\" in its answer to init.",
            )),
        }
    }

    pub fn check_alive(&mut self) -> Result<()> {
        self.child.try_wait()?.map_or(Ok(()), |status| Err(ended(status)))
    }

    /// Sends a last line, closes the input, and gives the program a moment to exit.
    pub async fn stop(self, farewell: &[u8]) {
        let Running { mut child, mut input, output: _output, _group } = self;
        let exit = async {
            input.write_all(farewell).await?;
            drop(input);
            child.wait().await
        };
        // Whatever went wrong, it is killed next, and has answered for all that it was given.
        timeout(TIME_TO_EXIT, exit).await.ok();
    }
}

fn ended(status: std::process::ExitStatus) -> Error {
    Error::new(Code::CONNECTION_FAILURE, format!("it ended with {status}"))
        .with_hint("Its standard error is in the server's log.")
}

/// Empty at the end of the stream.
async fn read_line(stream: &mut (impl AsyncBufRead + Unpin)) -> io::Result<Vec<u8>> {
    let mut line = Vec::new();
    stream.take(MAX_LINE_BYTES).read_until(b'\n', &mut line).await?;
    Ok(line)
}

async fn log(mut errors: BufReader<ChildStderr>, listener: Name) {
    while let Ok(line) = read_line(&mut errors).await
        && !line.is_empty()
    {
        let line = String::from_utf8_lossy(line.trim_ascii_end()).replace(char::is_control, " ");
        tracing::info!("listener {listener} says: {line}");
    }
}
