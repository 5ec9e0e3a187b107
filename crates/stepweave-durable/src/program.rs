//! Flows with their types erased, and how the one that a stored run began with is found again.

use std::collections::HashMap;
use std::sync::Arc;

use futures_util::future::BoxFuture;
use sha2::{Digest, Sha256};
use stepweave::__private::{Journal, LARGEST_VALUE, Past};
use stepweave::{ErrorKind, Report, Run, RunOptions};

use crate::stored::{RunFailure, RunStatus};

pub(crate) const RUST: &str = "rust";

pub(crate) trait Program: Send + Sync {
    /// An error says why the run cannot be resumed.
    fn run<'a>(&'a self, job: Job, journal: &'a mut dyn Journal)
    -> BoxFuture<'a, Result<Conclusion, String>>;
}

pub(crate) struct Job {
    pub input: String,
    #[cfg_attr(not(feature = "files"), expect(dead_code, reason = "only flow files have headers"))]
    pub private: Option<String>,
    pub options: RunOptions,
    pub past: Past,
}

/// How a run ended, as it is to be stored.
pub(crate) struct Conclusion {
    pub status: RunStatus,
    pub output: Option<String>,
    pub error: Option<RunFailure>,
    /// What a server answers with, besides the output or the error.
    pub response: Option<String>,
    pub report: Option<String>,
    pub frees_key: bool,
}

impl Conclusion {
    pub fn of<O>(
        run: &Run<O>,
        output: Option<String>,
        may_have_written: impl FnOnce(&Report) -> bool,
    ) -> Result<Self, String> {
        output
            .iter()
            .try_for_each(|output| check_size(output))
            .map_err(|fault| format!("its output {fault}"))?;
        let (status, error) = (run.status().into(), run.result().err().map(RunFailure::of));
        let was_turned_away = status == RunStatus::Failed
            && error
                .as_ref()
                .is_some_and(|error| matches!(error.kind, ErrorKind::Rejected | ErrorKind::BreakerOpen));
        let frees_key = was_turned_away && !may_have_written(run.report());
        Ok(Self { status, output, error, response: None, report: Some(save_report(run.report())), frees_key })
    }

    pub fn without_report(status: RunStatus, kind: ErrorKind, message: String) -> Self {
        let error = Some(RunFailure::of_no_step(kind, message));
        Self { status, output: None, error, response: None, report: None, frees_key: false }
    }
}

/// One that is too large keeps only its outermost steps.
fn save_report(report: &Report) -> String {
    let save = |report: &Report| serde_json::to_string(report).expect("a report is plain data");
    Some(save(report)).filter(|text| check_size(text).is_ok()).unwrap_or_else(|| {
        let mut outline = report.clone();
        outline.steps.retain(|step| !step.name.contains('/'));
        save(&outline)
    })
}

pub(crate) fn check_size(text: &str) -> Result<(), String> {
    if text.len() <= LARGEST_VALUE {
        Ok(())
    } else {
        Err(format!("is larger than the store's limit of {} MiB", LARGEST_VALUE >> 20))
    }
}

/// What a run began with: the outline of a Rust flow's graph, or a file's sources.
#[derive(Clone)]
pub(crate) struct Definition {
    pub kind: String,
    pub flow: String,
    pub text: Arc<str>,
    pub hash: [u8; 32],
}

impl Definition {
    pub fn new(kind: &str, flow: &str, text: &str) -> Self {
        let hash = Sha256::digest(format!("{kind}\n{}:{flow}\n{text}", flow.len())).into();
        Self { kind: kind.into(), flow: flow.into(), text: text.into(), hash }
    }
}

#[derive(Default)]
pub(crate) struct Programs {
    pub registered: HashMap<[u8; 32], (Definition, Arc<dyn Program>)>,
    #[cfg(feature = "files")]
    pub files: crate::files::Files,
}

impl Programs {
    /// An error says why the definition cannot be honoured.
    pub fn find(&self, wanted: &Definition) -> Result<Arc<dyn Program>, String> {
        match &*wanted.kind {
            RUST => self.find_registered(wanted),
            #[cfg(feature = "files")]
            crate::files::FILE => self.files.find(wanted),
            _ => {
                Err("it is a run of a flow file, and this program was built without the feature `files`"
                    .into())
            }
        }
    }

    fn find_registered(&self, wanted: &Definition) -> Result<Arc<dyn Program>, String> {
        if let Some((_, program)) = self.registered.get(&wanted.hash) {
            return Ok(Arc::clone(program));
        }
        let flow = &wanted.flow;
        let (now, _) = (self.registered.values().find(|(known, _)| known.flow == *flow))
            .ok_or_else(|| format!("no flow `{flow}` is registered"))?;
        let lines = |text: &'_ str| Vec::from_iter(text.lines().chain(["nothing more"]).map(str::to_owned));
        let differs = lines(&wanted.text).into_iter().zip(lines(&now.text)).find(|(then, now)| then != now);
        let (then, now) = differs.unwrap_or_default();
        Err(format!(
            "flow `{flow}` has another graph than when the run began: it had [{then}] where it has [{now}]"
        ))
    }

    pub fn reveal_output(&self, stored: String) -> String {
        #[cfg(feature = "files")]
        let stored = self.files.reveal_output(&stored);
        stored
    }
}
