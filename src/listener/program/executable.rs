//! Finds a user's program, and prepares to run it.

use std::path::Path;
use std::process::Stdio;

use rustix::fs::Access;
use tokio::process::Command;

use crate::error::{Code, Error, Result};

/// A command for the executable `name` in the listener directory. It involves no shell, sees no
/// `AFTERCOMMIT_*` variable, has no input, and is killed when its `Child` is dropped.
pub fn command(listener_dir: &Path, name: &str) -> Result<Command> {
    let directory = std::path::absolute(listener_dir).map_err(|cause| Error::io(listener_dir, cause))?;
    if Path::new(name).file_name().is_none_or(|file_name| file_name != name) {
        return Err(Error::new(Code::INVALID_NAME, format!("{name:?} is not the plain name of a program"))
            .with_hint(format!("Put the program in {}, and give its name without a directory.", directory.display())));
    }
    let path = directory.join(name);
    if !path.is_file() {
        return Err(Error::new(
            Code::UNDEFINED_FILE,
            format!("there is no program {name:?} in {}", directory.display()),
        )
        .with_hint("Put it there, or name its directory with --listener-dir."));
    }
    if rustix::fs::access(&path, Access::EXEC_OK).is_err() {
        return Err(Error::new(Code::INSUFFICIENT_PRIVILEGE, format!("{} is not executable", path.display()))
            .with_hint("Make it so with chmod +x."));
    }
    let mut command = Command::new(path);
    // In a group of its own, so that Ctrl-C reaches only the server, which then stops it in good order.
    command.stdin(Stdio::null()).kill_on_drop(true).process_group(0);
    for (variable, _) in std::env::vars_os() {
        if variable.as_encoded_bytes().starts_with(b"AFTERCOMMIT_") {
            command.env_remove(variable);
        }
    }
    Ok(command)
}
