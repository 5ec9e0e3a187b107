//! A flow's sources, kept with its runs so that each ends on the version that it began with.

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::file::Origins;
use crate::syntax::{Action, Definition};

#[derive(Serialize, Deserialize)]
pub(crate) struct Archive {
    pub path: String,
    /// By the path under which each is opened.
    pub sources: BTreeMap<String, String>,
    /// Those of its backends. A write must not be undone at another than it was sent to.
    pub origins: Origins,
}

impl Archive {
    pub fn of(file: &Definition, origins: &Origins) -> Self {
        let path = &file.source.path;
        let mut archive =
            Self { path: path.to_string_lossy().into(), sources: BTreeMap::new(), origins: origins.clone() };
        archive.add(path, file);
        archive
    }

    fn add(&mut self, path: &Path, file: &Definition) {
        if self.sources.insert(path.to_string_lossy().into(), file.source.text.clone()).is_some() {
            return;
        }
        for action in file.actions() {
            if let (Action::Flow(nested), Some(inner)) = (action, action.nested()) {
                self.add(&path.parent().unwrap_or(Path::new("")).join(&nested.path.value), inner);
            }
        }
    }

    pub fn to_text(&self) -> String {
        serde_json::to_string(self).expect("it is all text")
    }

    /// Says how `now` differs, if it does.
    pub fn check_origins(&self, now: &Origins) -> Result<(), String> {
        let moved = self
            .origins
            .iter()
            .filter_map(|(place, then)| Some((then, now.get(place).filter(|now| *now != then)?)));
        let moved: BTreeSet<_> = moved.map(|(then, now)| format!("{then} is now {now}")).collect();
        match Vec::from_iter(moved).join(", ") {
            moved if moved.is_empty() => Ok(()),
            moved => Err(format!("it began against other backends: {moved}")),
        }
    }
}
