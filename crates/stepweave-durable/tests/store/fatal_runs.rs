//! Runs that kill their process. Each life of the store is a child process, which runs this test binary again.

use std::hint::black_box;
use std::path::{Path, PathBuf};
use std::process::Stdio;
use std::time::Duration;

use serde::{Deserialize, Deserializer, Serialize};
use serde_json::Value;
use stepweave::{Flow, RunId, Step, StepError};
use stepweave_durable::{Query, Registered, RunStatus, Store, StoreErrorKind, Submit};
use stepweave_file::{FlowFile, Loader};

use crate::support::*;

const FOLDER: &str = "STEPWEAVE_TEST_FATAL_FOLDER";
/// While this file exists, the run with the input `fatal` kills the process.
const ARMED: &str = "armed";
const NEIGHBOURS: usize = 3;

const FILE: &str = "
name: fatal
deadline: 1h
input: {name: string}
steps:
  work: {call: work, with: '${input.name}', read_only: true}
output: ${steps.work}
";

/// Where the run kills its process, and how.
#[derive(Clone, Copy, Debug, PartialEq)]
enum Fault {
    AbortInStep,
    StackOverflowOnThread,
    AllocationInReplay,
    AbortInUndo,
    AbortInConclusion,
    AbortInFile,
    /// The test kills the process.
    None,
}

#[derive(Clone)]
struct Setup {
    folder: PathBuf,
    fault: Fault,
}

/// A value that cannot be read back once its process has gone.
#[derive(Clone, Serialize)]
struct Lock(Option<(PathBuf, u32)>);

impl<'de> Deserialize<'de> for Lock {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        let owner = Option::<(PathBuf, u32)>::deserialize(deserializer)?;
        if owner.as_ref().is_some_and(|(armed, process)| armed.exists() && *process != std::process::id()) {
            black_box(Vec::<u8>::with_capacity(black_box(1 << 60)));
        }
        Ok(Self(owner))
    }
}

fn overflow(depth: u64) -> u64 {
    if black_box(depth) == u64::MAX { 0 } else { black_box([depth; 64])[0] + overflow(depth + 1) }
}

impl Setup {
    fn is_armed(&self) -> bool {
        self.folder.join(ARMED).exists()
    }

    fn abort_if(&self, fault: Fault) {
        if self.fault == fault && self.is_armed() {
            std::process::abort();
        }
    }

    /// The neighbours' backend hangs for as long as the test's own process does not have the store.
    async fn work(self, name: String) -> Result<u64, StepError> {
        if name != "fatal" {
            if std::env::var_os(FOLDER).is_some() {
                std::future::pending::<()>().await;
            }
            return Ok(1);
        }
        for fault in [Fault::AbortInStep, Fault::AllocationInReplay, Fault::AbortInFile] {
            self.abort_if(fault);
        }
        match self.fault {
            Fault::StackOverflowOnThread if self.is_armed() => {
                Ok(tokio::task::spawn_blocking(|| overflow(0)).await?)
            }
            Fault::AbortInUndo => Err(StepError::from("declined").permanent()),
            _ => Ok(2),
        }
    }

    fn flow(&self) -> Flow<String, u64> {
        let (mut flow, name) = Flow::builder::<String>("fatal");
        let (locker, undoer, worker, observer) = (self.clone(), self.clone(), self.clone(), self.clone());
        let lock = Step::new("lock", name, async move |_, name: String| {
            let is_fatal = locker.fault == Fault::AllocationInReplay && name == "fatal";
            Ok(Lock(is_fatal.then(|| (locker.folder.join(ARMED), std::process::id()))))
        });
        let lock = flow.add(lock.retry(2).undo(async move |_, _, _| {
            undoer.abort_if(Fault::AbortInUndo);
            Ok(std::fs::write(undoer.folder.join("undone"), "")?)
        }));
        let work = flow.add(Step::new("work", name, move |_, name| worker.work(name)).after(lock));
        flow.on_end(move |_| observer.abort_if(Fault::AbortInConclusion)).build(work).unwrap()
    }

    async fn open(&self) -> (Store, Registered<String>, FlowFile) {
        let worker = self.clone();
        let mut loader = Loader::new().function("work", move |_, name: String| worker.clone().work(name));
        let file = loader.load_text("fatal.yaml", FILE).unwrap();
        let mut builder = Store::sqlite(self.folder.join("store.db")).loader(&loader).value::<Lock>();
        let flow = builder.register(&self.flow()).unwrap();
        (builder.open().await.unwrap(), flow, file)
    }

    /// One life of the store. It ends in success only once the fatal run is stuck.
    async fn live(&self) -> ! {
        let (store, flow, file) = self.open().await;
        let submit = async |name: &str| {
            let (input, key) = (Value::from_iter([("name", name)]), Submit::new().key(name));
            match self.fault {
                Fault::AbortInFile => store.submit_file(&file, &input, key).await.unwrap(),
                _ => store.submit(&flow, &name.to_owned(), key).await.unwrap(),
            }
        };
        for neighbour in 0..NEIGHBOURS {
            submit(&neighbour.to_string()).await;
        }
        if self.fault == Fault::None {
            std::fs::write(self.folder.join("up"), "").unwrap();
            std::future::pending::<()>().await;
        }
        let run = ended(&store, submit("fatal").await).await;
        crash(&store).await;
        std::process::exit(i32::from(run.status != RunStatus::Stuck));
    }
}

struct Lives {
    setup: Setup,
    test: &'static str,
    _place: Place,
}

impl Lives {
    /// In a child process, this is one life of the store, and does not return.
    async fn of(test: &'static str, fault: Fault) -> Self {
        if let Some(folder) = std::env::var_os(FOLDER) {
            Setup { folder: folder.into(), fault }.live().await;
        }
        let place = Place::new();
        std::fs::write(place.folder().join(ARMED), "").unwrap();
        Self { setup: Setup { folder: place.folder(), fault }, test, _place: place }
    }

    fn spawn(&self) -> std::process::Child {
        // A core dump of the test binary would take longer than the rest of the test.
        let mut command = std::process::Command::new("sh");
        command.args(["-c", r#"ulimit -c 0; exec "$@""#, "sh"]).arg(std::env::current_exe().unwrap());
        command.args(["--exact", &format!("fatal_runs::{}", self.test)]).env(FOLDER, &self.setup.folder);
        command.stdout(Stdio::null()).stderr(Stdio::null()).spawn().unwrap()
    }

    /// Starts the process again and again, until it no longer dies.
    fn count_deaths(&self) -> usize {
        let deaths = (0..20).take_while(|_| self.spawn().wait().unwrap().code().is_none()).count();
        assert!(deaths < 20, "the process dies for ever");
        deaths
    }

    /// Opens the store here, sees the neighbours finish, and gives the run that was set aside.
    async fn assert_set_aside(&self, place: &str) -> (Store, RunId) {
        // A death that a busy machine delays fits no suspect, and costs more of them. The rule's own tests count exactly.
        assert!(self.count_deaths() >= 5);
        // The neighbours conclude here too.
        let fault = if self.setup.fault == Fault::AbortInConclusion { Fault::None } else { self.setup.fault };
        let (store, ..) = Setup { fault, ..self.setup.clone() }.open().await;
        let runs = listed(&store, Query::new()).await;
        let fatal = ended(&store, runs[0]).await;
        assert_ended(&fatal, RunStatus::Stuck, place);
        assert!(fatal.error.as_ref().unwrap().is_set_aside() && fatal.key.as_deref() == Some("fatal"));
        assert_eq!(runs.len(), 1 + NEIGHBOURS);
        for &id in &runs[1..] {
            assert_eq!(ended(&store, id).await.output(), Ok(1));
        }
        (store, fatal.id)
    }

    fn path(&self, name: impl AsRef<Path>) -> PathBuf {
        self.setup.folder.join(name)
    }
}

#[apply(store_test!)]
async fn a_step_that_aborts_is_set_aside_and_a_cancellation_undoes_its_run() {
    let lives =
        Lives::of("a_step_that_aborts_is_set_aside_and_a_cancellation_undoes_its_run", Fault::AbortInStep)
            .await;
    let (store, id) = lives.assert_set_aside("in or just after `work`").await;
    store.cancel(id).await.unwrap();
    assert_eq!(ended(&store, id).await.status, RunStatus::Cancelled);
    assert!(lives.path("undone").exists());
}

#[apply(store_test!)]
async fn a_stack_overflow_on_another_thread_is_found_and_its_run_can_be_retried() {
    let name = "a_stack_overflow_on_another_thread_is_found_and_its_run_can_be_retried";
    let lives = Lives::of(name, Fault::StackOverflowOnThread).await;
    let (store, id) = lives.assert_set_aside("in or just after `work`").await;
    std::fs::remove_file(lives.path(ARMED)).unwrap();
    store.retry(id).await.unwrap();
    assert_eq!(ended(&store, id).await.output(), Ok(2));
}

#[apply(store_test!)]
async fn a_replay_that_runs_out_of_memory_is_set_aside_and_can_only_be_given_up() {
    let name = "a_replay_that_runs_out_of_memory_is_set_aside_and_can_only_be_given_up";
    let lives = Lives::of(name, Fault::AllocationInReplay).await;
    let (store, id) = lives.assert_set_aside("while its journal was replayed").await;
    assert_refused(store.cancel(id).await, StoreErrorKind::WrongStatus, "without replaying its journal");
    store.discard(id).await.unwrap();
    assert_eq!(status(&store, id).await, RunStatus::Discarded);
}

#[apply(store_test!)]
async fn an_undo_that_aborts_is_set_aside() {
    let lives = Lives::of("an_undo_that_aborts_is_set_aside", Fault::AbortInUndo).await;
    let (store, id) = lives.assert_set_aside("while it was being undone, in or just after `lock`").await;
    assert_refused(store.cancel(id).await, StoreErrorKind::WrongStatus, "it was ending already");
}

#[apply(store_test!)]
async fn a_run_that_aborts_as_it_concludes_is_set_aside() {
    let lives = Lives::of("a_run_that_aborts_as_it_concludes_is_set_aside", Fault::AbortInConclusion).await;
    let (store, id) = lives.assert_set_aside("it kills the process").await;
    store.discard(id).await.unwrap();
}

#[apply(store_test!)]
async fn a_flow_file_that_aborts_is_set_aside() {
    let lives = Lives::of("a_flow_file_that_aborts_is_set_aside", Fault::AbortInFile).await;
    let (store, id) = lives.assert_set_aside("in or just after `work`").await;
    assert_eq!(store.inspect(id).await.unwrap().status, RunStatus::Stuck);
}

#[apply(store_test!)]
async fn runs_on_a_backend_that_hangs_are_not_set_aside_by_kill_after_kill() {
    let lives =
        Lives::of("runs_on_a_backend_that_hangs_are_not_set_aside_by_kill_after_kill", Fault::None).await;
    for millis in [0, 30, 5, 500, 0, 0, 80, 200, 10, 0, 0, 0, 0, 0, 0, 600, 40, 0, 150, 20] {
        let mut child = lives.spawn();
        eventually(async || std::fs::remove_file(lives.path("up")).is_ok()).await;
        tokio::time::sleep(Duration::from_millis(millis)).await;
        child.kill().unwrap();
        child.wait().unwrap();
    }
    let (store, ..) = lives.setup.open().await;
    let runs = listed(&store, Query::new()).await;
    assert_eq!(runs.len(), NEIGHBOURS);
    for id in runs {
        assert_eq!(ended(&store, id).await.output(), Ok(1));
    }
}
