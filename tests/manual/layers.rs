//! The table of layers in `docs/architecture.md`.

use std::fs::{read_dir, read_to_string};
use std::path::Path;

use crate::support::PROJECT;

#[test]
fn each_layer_uses_only_those_after_it() {
    let guide = read_to_string(Path::new(PROJECT).join("docs/architecture.md")).unwrap();
    let table = guide.lines().skip_while(|line| !line.starts_with("| Folder")).map_while(|row| row.split('|').nth(1));
    let layers: Vec<&str> = table.flat_map(|cell| cell.split('`').skip(1).step_by(2)).collect();
    let source = Path::new(PROJECT).join("src");
    let mut unread = vec![source.clone()];
    while let Some(path) = unread.pop() {
        if path.is_dir() {
            unread.extend(read_dir(&path).unwrap().map(|entry| entry.unwrap().path()));
        }
        if path.extension().is_none_or(|extension| extension != "rs") {
            continue;
        }
        let layer =
            path.strip_prefix(&source).unwrap().iter().next().unwrap().to_str().unwrap().trim_end_matches(".rs");
        let allowed: Vec<_> = layers.iter().skip_while(|other| **other != layer).collect();
        for rest in read_to_string(&path).unwrap().split("crate::").skip(1) {
            let used = rest.trim_start_matches('{').split(|letter: char| !letter.is_alphabetic()).next().unwrap();
            assert!(allowed.contains(&&used), "{} uses {used}", path.display());
        }
    }
}
