//! The data directory: private to its owner, and used by one server at a time.
//!
//! Beside the state it holds `lock`, which is empty; `pgpass`, in libpq's format, if the first
//! password was made up; and `secret-key`, a line of `v1:` and the key of `secret=` in hex.

use std::fs::{self, File, Permissions, TryLockError};
use std::os::unix::fs::PermissionsExt;
use std::path::{Path, PathBuf};

use hex::FromHex;

use crate::error::{Code, Error, Result};
use crate::storage;

const KEY_FILE: &str = "secret-key";
const KEY_PREFIX: &str = "v1:";
const PGPASS_PREFIX: &str = "*:*:*:admin:";

pub struct DataDir {
    pub path: PathBuf,
    _lock: File,
}

impl DataDir {
    pub fn open(path: &Path) -> Result<DataDir> {
        let io = |cause| Error::io(path, cause).context("cannot use the data directory");
        fs::create_dir_all(path).map_err(io)?;
        let path = path.canonicalize().map_err(io)?;
        let names = fs::read_dir(&path).map_err(io)?.map(|entry| entry.map(|entry| entry.file_name()));
        let names = names.collect::<Result<Vec<_>, _>>().map_err(io)?;
        if names.iter().any(|name| name != "lost+found")
            && !names.iter().any(|name| name == "lock" || name == "journal")
        {
            let message = format!("{} is neither empty nor a data directory of aftercommit", path.display());
            return Err(Error::new(Code::WRONG_STATE, message).with_hint("Give --data-dir a directory of its own."));
        }
        fs::set_permissions(&path, Permissions::from_mode(0o700)).map_err(io)?;
        let lock = File::create(path.join("lock")).map_err(io)?;
        lock.try_lock().map_err(|failure| match failure {
            TryLockError::Error(cause) => io(cause),
            TryLockError::WouldBlock => Error::new(
                Code::OBJECT_IN_USE,
                format!("another server is using the data directory {}", path.display()),
            )
            .with_hint("Stop it, or give this one another --data-dir."),
        })?;
        if names.is_empty() {
            path.parent().map(storage::sync_directory).transpose()?;
        }
        Ok(DataDir { path, _lock: lock })
    }

    pub fn pgpass(&self) -> PathBuf {
        self.path.join("pgpass")
    }

    /// The password needs no escaping, and every later `psql` command can name the same file.
    pub fn make_up_password(&self) -> Result<String> {
        let password = hex::encode(rand::random::<[u8; 16]>());
        write_private(&self.pgpass(), &format!("{PGPASS_PREFIX}{password}\n"))?;
        Ok(password)
    }

    pub fn made_up_password(&self) -> Option<String> {
        Some(fs::read_to_string(self.pgpass()).ok()?.strip_prefix(PGPASS_PREFIX)?.trim_end().into())
    }

    /// Copies the key out of the catalog, so that `encrypt-password` needs no running server.
    pub fn keep_secret_key(&self, key: &[u8; 32]) -> Result<()> {
        if read_secret_key(&self.path).as_ref() == Ok(key) {
            return Ok(());
        }
        write_private(&self.path.join(KEY_FILE), &format!("{KEY_PREFIX}{}\n", hex::encode(key)))
    }
}

pub fn read_secret_key(directory: &Path) -> Result<[u8; 32]> {
    let path = directory.join(KEY_FILE);
    let hint = "Run it as the server's user, with the --data-dir of a server that has started at least once.";
    let text = fs::read_to_string(&path).map_err(|cause| Error::io(&path, cause).with_hint(hint))?;
    let key = text.trim_end().strip_prefix(KEY_PREFIX).and_then(|digits| FromHex::from_hex(digits).ok());
    key.ok_or_else(|| storage::damaged(&path, "it holds no key").with_hint("The server writes it anew when it starts."))
}

fn write_private(path: &Path, content: &str) -> Result<()> {
    storage::replace_file(path, content.as_bytes())?;
    fs::set_permissions(path, Permissions::from_mode(0o600)).map_err(|cause| Error::io(path, cause))
}
