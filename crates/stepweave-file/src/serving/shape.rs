//! What a flow file declares, as plain data for a server's routes, its dashboard and its OpenAPI document.

use std::collections::BTreeSet;
use std::path::PathBuf;
use std::time::Duration;

use http::header::CONTENT_TYPE;
use indexmap::IndexMap;
use stepweave_expr::Template;

use crate::file::FlowFile;
use crate::headers::headers_in;
use crate::json::Json;
use crate::review::describe_limits;
use crate::schedule::Schedule;
use crate::stored::StoredFile;
use crate::syntax::{Definition, StepDefinition};

/// A loaded file, and what it declares.
pub struct ServedFile {
    /// The loaded flow.
    pub flow: FlowFile,
    /// The path of the file.
    pub path: PathBuf,
    /// The paths of this file and of the files that it runs.
    pub sources: Vec<PathBuf>,
    /// The file's `description`.
    pub description: Option<String>,
    /// The file's `route`.
    pub route: Option<String>,
    /// The file's `schedule`.
    pub schedule: Option<Schedule>,
    /// The file's `background`.
    pub is_background: bool,
    /// Whether the file, or one that it runs, has an undo or a commit.
    pub has_undo_or_commit: bool,
    /// Whether the file, or one that it runs, has a `wait`.
    pub waits: bool,
    /// Whether the file, or one that it runs, has a `signal` action.
    pub sends_signals: bool,
    /// The file's `expires`.
    pub expires: Option<Duration>,
    /// Whether a run can do more than read.
    pub can_write: bool,
    /// Whether the file has a `key`, which takes the place of the `Idempotency-Key` header.
    pub has_key: bool,
    /// Whether the file has a `caller`.
    pub has_caller: bool,
    /// The headers that the file's `key` and `caller` read.
    pub identifying_headers: BTreeSet<String>,
    /// The file's `deadline`, or the default.
    pub deadline: Duration,
    /// Whether the file has `jwt`.
    pub needs_token: bool,
    /// Whether the flow reads `request.body` or `request.raw`, so that the body is not its input.
    pub reads_body: bool,
    /// The status of a successful response, or `None` if it is computed.
    pub status: Option<u16>,
    /// Whether the file's `response` has a `Content-Type` header.
    pub sets_content_type: bool,
    /// The fields of the input.
    pub inputs: Vec<InputShape>,
    /// The keys that every output has, if the `output` and each `return` are objects whose keys the file lists.
    pub outputs: Option<Vec<String>>,
    /// The keys that only some of those have.
    pub optional_outputs: Vec<String>,
    /// The steps, each after those that it needs, with `on_failure` steps last.
    pub steps: Vec<StepShape>,
    /// The names of the pools that steps use, in this file or one that it runs.
    pub pools: BTreeSet<String>,
    /// The names of the breakers that those steps use.
    pub breakers: BTreeSet<String>,
}

/// One field of the input.
pub struct InputShape {
    /// The field's name.
    pub name: String,
    /// The field's type as the file spells it, such as `integer`.
    pub kind: &'static str,
    /// Whether a request must give the field.
    pub is_required: bool,
    /// The field's default.
    pub default: Option<Json>,
}

/// One step.
pub struct StepShape {
    /// The step's name.
    pub name: String,
    /// The steps that it waits for, as indices into [`ServedFile::steps`].
    pub needs: Vec<usize>,
    /// The step's timeouts, retries and other limits, described for a reader.
    pub policy: String,
    /// Whether the step runs only after the flow has failed.
    pub on_failure: bool,
}

impl ServedFile {
    /// Whether callers can start the flow. One with a `schedule` is open to them only if it also has a `route`.
    pub fn is_callable(&self) -> bool {
        self.route.is_some() || self.schedule.is_none()
    }

    pub(super) fn new(flow: FlowFile) -> Self {
        let files = &flow.loaded.files;
        let file = flow.loaded.definition();
        let steps = || files.iter().flat_map(|file| &file.steps).flat_map(StepDefinition::and_reminder);
        let inputs = file.inputs.iter().map(|(name, field)| InputShape {
            name: name.to_string(),
            kind: field.kind,
            is_required: field.is_required(),
            default: field.default.clone().map(Json::from),
        });
        let (outputs, optional_outputs) = output_keys(file).unzip();
        let identifying = headers_in(file.key.iter().chain(&file.caller).flat_map(Template::uses));
        Self {
            path: file.source.path.clone(),
            sources: files.iter().flat_map(|file| file.sources()).map(|source| source.path.clone()).collect(),
            description: file.description.clone(),
            route: file.route.clone(),
            schedule: file.schedule.clone(),
            is_background: file.background,
            has_undo_or_commit: file.has_undo_or_commit(),
            waits: file.waits(),
            sends_signals: StoredFile(flow.clone()).sends_signals(),
            expires: file.expires.map(|expires| expires.value),
            can_write: StoredFile(flow.clone()).can_write(),
            has_key: file.key.is_some(),
            has_caller: file.caller.is_some(),
            identifying_headers: identifying.iter().flatten().map(ToString::to_string).collect(),
            deadline: file.deadline_or_default(),
            needs_token: file.jwt.is_some(),
            reads_body: flow.loaded.request_uses.reads_body(),
            status: match file.response.as_ref().map(|response| &response.status) {
                Some(Template::Constant(status)) => status.as_int().and_then(|status| status.try_into().ok()),
                Some(_) => None,
                None => Some(200),
            },
            sets_content_type: file
                .response
                .as_ref()
                .is_some_and(|response| response.headers.iter().any(|(name, _)| name == CONTENT_TYPE)),
            inputs: inputs.collect(),
            outputs,
            optional_outputs: optional_outputs.unwrap_or_default(),
            steps: step_shapes(file),
            pools: steps().filter_map(|step| Some(step.pool.as_ref()?.value.to_string())).collect(),
            breakers: steps().filter_map(|step| Some(step.breaker.as_ref()?.value.to_string())).collect(),
            flow: flow.clone(),
        }
    }
}

/// The keys that all of a file's outputs have, and then the other keys that some have.
fn output_keys(file: &Definition) -> Option<(Vec<String>, Vec<String>)> {
    if file.has_default_output() {
        return None;
    }
    let mut counts = IndexMap::<_, usize>::new();
    for output in file.outputs() {
        for key in output.keys()? {
            *counts.entry(key).or_default() += 1;
        }
    }
    let outputs = file.outputs().count();
    Some(counts.keys().map(|key| (*key).to_owned()).partition(|key| counts[key.as_str()] == outputs))
}

/// A file's `schedule`.
pub fn schedule_of(flow: &FlowFile) -> Option<&Schedule> {
    flow.loaded.definition().schedule.as_ref()
}

fn step_shapes(file: &Definition) -> Vec<StepShape> {
    let mut order = file.order.clone();
    order.sort_by_key(|&index| file.steps[index].on_failure);
    let mut positions = vec![0; file.steps.len()];
    for (position, &index) in order.iter().enumerate() {
        positions[index] = position;
    }
    let shape = |step: &StepDefinition| StepShape {
        name: step.name.to_string(),
        needs: step.needs.iter().map(|need| positions[need.value]).collect(),
        policy: describe_limits(step).join(", "),
        on_failure: step.on_failure,
    };
    order.iter().map(|&index| shape(&file.steps[index])).collect()
}
