//! Histories that earlier releases wrote must replay, and their activities must still be understood.

use std::path::PathBuf;
use std::sync::Arc;

use prost::Message;
use stepweave::MemoryBudget;
use stepweave::unstable::journal::ActionKind;
use stepweave_durable::unstable::backend::Clock;
use stepweave_durable::unstable::testing::default_programs;
use temporalio_common::protos::temporal::api::history::v1::history_event::Attributes;
use temporalio_common::protos::temporal::api::history::v1::{
    ActivityTaskScheduledEventAttributes as Scheduled, History,
};
use temporalio_common::protos::temporal::api::workflowservice::v1::PollActivityTaskQueueResponse;
use temporalio_sdk::workflow_replayer::{WorkflowReplayError, WorkflowReplayer, WorkflowReplayerOptions};
use tokio::sync::oneshot;
use tokio::time::Instant;

use crate::address::Address;
use crate::client::TemporalClient;
use crate::format::{ActivityInput, ActivityResult, TURN, WAKE, WorkflowInput, read_first};
use crate::seal::Keyring;
use crate::worker::Executors;
use crate::workflow::{RecordWorkflow, StoredRunWorkflow};

const KEY: &str = "a-key-for-tests-and-for-nothing-else";

fn histories() -> Vec<(String, History)> {
    let releases = std::fs::read_dir(concat!(env!("CARGO_MANIFEST_DIR"), "/tests/histories")).unwrap();
    let files = releases.flat_map(|release| std::fs::read_dir(release.unwrap().path()).unwrap());
    let decoded = |path: PathBuf| {
        (path.display().to_string(), History::decode(&*std::fs::read(path).unwrap()).unwrap())
    };
    let all = Vec::from_iter(files.map(|file| decoded(file.unwrap().path())));
    assert!(all.len() >= 18);
    all
}

async fn replay(history: History) -> Result<(), WorkflowReplayError> {
    let options = WorkflowReplayerOptions::new().register_workflow::<StoredRunWorkflow>().unwrap();
    let options = options.register_workflow::<RecordWorkflow>().unwrap().build();
    WorkflowReplayer::new(options)?.replay_workflow(history.into()).await
}

#[tokio::test]
async fn each_replays_and_would_not_if_its_last_activity_were_another() {
    let mut altered = 0;
    for (name, mut history) in histories() {
        replay(history.clone()).await.unwrap_or_else(|error| panic!("{name}: {error:?}"));
        let last = history.events.iter_mut().rev().find_map(|event| match &mut event.attributes {
            Some(Attributes::ActivityTaskScheduledEventAttributes(scheduled)) => {
                scheduled.activity_type.as_mut()
            }
            _ => None,
        });
        // A record has none, nor has a run that was cancelled at once.
        let Some(last) = last else { continue };
        last.name = "another".into();
        assert!(replay(history).await.is_err(), "{name}");
        altered += 1;
    }
    assert!(altered >= 16, "{altered}");
}

/// Concluding a run reads all its journal, and sends nothing.
#[tokio::test]
async fn each_is_concluded_as_it_was_then() {
    let never_used =
        TemporalClient::new(Address::parse("temporal://127.0.0.1:1/none").unwrap(), Clock::default())
            .unwrap();
    let (executors, mut compared) = (
        Executors::new(
            Keyring::parse(Some(KEY)).unwrap(),
            Arc::new(default_programs()),
            MemoryBudget::default(),
        ),
        0,
    );
    let outline = |result, id| {
        let ActivityResult::Done { outcome: Some(mut outcome), .. } = result else { return None };
        let errors = outcome.error.iter_mut().flat_map(stepweave_durable::unstable::backend::failure_texts);
        let texts = [&mut outcome.output, &mut outcome.report].into_iter().flatten().chain(errors);
        texts.for_each(|text| executors.keyring.open(id, text).unwrap());
        let report: stepweave::Report = serde_json::from_str(&outcome.report?).unwrap();
        let steps = report
            .steps
            .into_iter()
            .map(|step| (step.name, step.outcome, step.attempts, step.undo, step.error));
        Some((outcome.status, outcome.output, outcome.error, Vec::from_iter(steps)))
    };
    for (name, history) in histories() {
        // These are not runs of flow files, so no program here can conclude them.
        let others = ["admitted.pb", "continued-", "extended.pb", "/queued.pb", "record.pb", "set-aside.pb"];
        if others.iter().any(|part| name.contains(part)) {
            continue;
        }
        let (mut now, mut id) = (None, None);
        for event in history.events {
            match event.attributes.unwrap() {
                Attributes::ActivityTaskScheduledEventAttributes(Scheduled {
                    input,
                    activity_type: Some(kind),
                    ..
                }) if ![TURN, WAKE, "(pause)"].contains(&&*kind.name)
                    && read_first::<ActivityInput>(input.as_ref()).unwrap().assignment.kind
                        == ActionKind::Conclude =>
                {
                    let task = PollActivityTaskQueueResponse { input, ..Default::default() };
                    now = Some(
                        executors.execute(&never_used, &task, Instant::now(), oneshot::channel().1).await,
                    );
                }
                Attributes::ActivityTaskCompletedEventAttributes(completed) if completed.result.is_some() => {
                    let then = outline(read_first(completed.result.as_ref()).unwrap(), id.unwrap());
                    compared += usize::from(then.is_some());
                    assert_eq!(now.take().and_then(|result| outline(result, id.unwrap())), then, "{name}");
                }
                Attributes::WorkflowExecutionStartedEventAttributes(started) => {
                    id = Some(read_first::<WorkflowInput>(started.input.as_ref()).unwrap().spec.id);
                }
                _ => {}
            }
        }
    }
    assert!(compared >= 10, "{compared}");
}
