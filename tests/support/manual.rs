//! The fenced blocks of the README and of `docs/`, and a shell to type them into.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::Command;

use super::postgres::pg_directory;

pub const PROJECT: &str = env!("CARGO_MANIFEST_DIR");

/// Its opening fence gives the language and then, for an example, a name.
pub struct Block {
    pub page: PathBuf,
    pub language: String,
    pub name: String,
    pub text: String,
}

pub fn blocks() -> Vec<Block> {
    let (mut paths, mut blocks) =
        (vec![Path::new(PROJECT).join("README.md"), Path::new(PROJECT).join("docs")], Vec::new());
    while let Some(page) = paths.pop() {
        if page.is_dir() {
            paths.extend(fs::read_dir(&page).unwrap().map(|entry| entry.unwrap().path()));
        } else if page.extension().is_some_and(|extension| extension == "md") {
            for fenced in fs::read_to_string(&page).unwrap().split("```").skip(1).step_by(2) {
                let (heading, text) = fenced.split_once('\n').unwrap();
                let (language, name) = heading.split_once(' ').unwrap_or((heading, ""));
                blocks.push(Block {
                    page: page.clone(),
                    language: language.into(),
                    name: name.into(),
                    text: text.into(),
                });
            }
        }
    }
    blocks
}

/// The block of this name, with the test's own servers in place of those that it names.
#[track_caller]
pub fn example(name: &str, replacements: &[(&str, &str)]) -> String {
    let block = blocks().into_iter().find(|block| block.name == name);
    let mut text = block.unwrap_or_else(|| panic!("the manual has no example {name}")).text;
    for (written, used) in replacements {
        assert!(text.contains(written), "the example {name} lacks {written}");
        text = text.replace(written, used);
    }
    text
}

/// A shell that stops at the first failure, finds `aftercommit` and PostgreSQL's programs, and has
/// no settings but those in `home`, where it starts.
pub fn shell(home: impl AsRef<Path>, script: &str) -> Command {
    let ours = Path::new(env!("CARGO_BIN_EXE_aftercommit")).parent().map(Path::to_owned);
    let usual = std::env::var_os("PATH").unwrap();
    let path = std::env::join_paths(ours.into_iter().chain(pg_directory()).chain(std::env::split_paths(&usual)));
    let mut shell = Command::new("bash");
    shell.args(["--norc", "-e", "-o", "pipefail", "-c", script]).current_dir(&home);
    shell.env_clear().env("PATH", path.unwrap()).env("HOME", home.as_ref());
    shell
}
