//! The texts of a flow's files. They are stored with its runs, so that each run ends on the version that it began with.

use std::collections::BTreeMap;
use std::path::Path;

use serde::{Deserialize, Serialize};

use crate::syntax::{Action, Definition};

/// A stored format.
#[derive(Serialize, Deserialize)]
pub(super) struct Archive {
    /// The version of the store that wrote the archive. Version 1 left this out.
    version: Option<u32>,
    /// The path of the outermost file.
    pub path: String,
    /// The text of each file, by the path under which it is opened.
    pub sources: BTreeMap<String, String>,
}

impl Archive {
    pub fn new(file: &Definition) -> Self {
        let path = &file.source.path;
        let mut archive =
            Self { version: Some(2), path: path.to_string_lossy().into(), sources: BTreeMap::new() };
        archive.add(path, file);
        archive
    }

    fn add(&mut self, path: &Path, file: &Definition) {
        if self.sources.insert(path.to_string_lossy().into(), file.source.text.clone()).is_some() {
            return;
        }
        let beside = |relative: &str| path.parent().unwrap_or(Path::new("")).join(relative);
        if let (Some(relative), Some(services)) = (&file.services.path, file.source.included()) {
            self.sources.insert(beside(relative).to_string_lossy().into(), services.text.clone());
        }
        for (login, inner) in file.login_flows() {
            self.add(&beside(&login.path.value), inner);
        }
        for proto in file.services.proto_files() {
            self.sources.insert(
                beside(&proto.path.to_string_lossy()).to_string_lossy().into(),
                proto.source.text.clone(),
            );
        }
        for action in file.actions() {
            if let (Action::Flow(nested), Some(inner)) = (action, action.nested()) {
                self.add(&beside(&nested.path.value), inner);
            }
        }
    }

    pub fn is_version_1(&self) -> bool {
        self.version.is_none()
    }

    pub fn to_json(&self) -> String {
        serde_json::to_string(self).expect("it is all text")
    }
}
