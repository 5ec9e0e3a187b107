//! Keeps a few lines on the terminal that say where a run is, and takes them away when it ends.

use std::time::Duration;

use indicatif::{ProgressBar, ProgressDrawTarget, ProgressStyle};
use stepweave::unstable::progress::Monitor;
use stepweave::{Outcome, Report, RunId, RunProgress};
use stepweave_draw::text::{clipped, counted, printable, roughly};
use stepweave_durable::Store;
use tokio::time::{Instant, sleep};

use crate::{env, progress, stderr};

/// Nothing is drawn for a run that ends sooner than this.
const INTERVAL: Duration = Duration::from_millis(200);
/// The pause after reading a run is at least this many times what that took, so that a large run is not slowed.
const PAUSE_FACTOR: u32 = 10;
const MAX_STEPS: usize = 8;

pub enum Source {
    InMemory(Monitor),
    Stored(Store, RunId),
}

/// Waits for a run, and meanwhile draws its progress if there is a source of that.
pub async fn during<T>(run: impl Future<Output = T>, source: Option<Source>) -> T {
    match source.filter(|_| env::setting("TERM").is_none_or(|name| name != "dumb")) {
        Some(source) => tokio::select! {
            result = run => result,
            never = Box::pin(draw(source)) => never,
        },
        None => run.await,
    }
}

/// Draws until the future is dropped. It never returns.
async fn draw<T>(source: Source) -> T {
    let began = Instant::now();
    sleep(INTERVAL).await;
    let bar = ClearOnDrop(stderr::PROGRESS.get_or_init(spinner));
    loop {
        let read_began = Instant::now();
        if let Some((report, progress)) = source.read().await {
            bar.0.set_message(text(report.as_ref(), &progress, began.elapsed()));
        }
        bar.0.tick();
        sleep(INTERVAL.max(read_began.elapsed() * PAUSE_FACTOR)).await;
    }
}

impl Source {
    async fn read(&self) -> Option<(Option<Report>, RunProgress)> {
        match self {
            Self::InMemory(monitor) => {
                monitor.snapshot().await.map(|snapshot| (Some(snapshot.report), snapshot.progress))
            }
            Self::Stored(store, id) => {
                let run = store.inspect(*id).await.ok()?;
                Some((run.report().cloned(), run.progress?))
            }
        }
    }
}

struct ClearOnDrop(&'static ProgressBar);

impl Drop for ClearOnDrop {
    fn drop(&mut self) {
        self.0.finish_and_clear();
    }
}

/// indicatif's own target for standard error draws nothing if `TERM` is unset, as it is in many containers.
fn spinner() -> ProgressBar {
    let target = ProgressDrawTarget::term_like(Box::new(console::Term::buffered_stderr()));
    let style = ProgressStyle::with_template("{spinner} {msg}").expect("the template is valid");
    ProgressBar::with_draw_target(None, target).with_style(style)
}

fn text(report: Option<&Report>, progress: &RunProgress, elapsed: Duration) -> String {
    let mut heading = match report {
        _ if progress.is_rolling_back => "Undoing".to_owned(),
        Some(report) => format!("{}: {}", printable(&report.flow), steps_ended(report)),
        None => "Running".to_owned(),
    };
    heading += &format!(", {}", roughly(elapsed));
    // Lines that wrapped could outgrow the screen, and what has scrolled off it cannot be cleared.
    let columns = usize::from(console::Term::stderr().size().1).saturating_sub(3);
    let lines = std::iter::once(heading).chain(progress::lines(progress, MAX_STEPS));
    Vec::from_iter(lines.map(|line| clipped(&line, columns))).join("\n  ")
}

fn steps_ended(report: &Report) -> String {
    let outermost = report.steps.iter().filter(|step| !step.name.contains('/') && !step.on_failure);
    let is_open = |outcome| matches!(outcome, Outcome::NotStarted | Outcome::Running | Outcome::Waiting);
    let ended = outermost.clone().filter(|step| !is_open(step.outcome)).count();
    format!("{ended} of {} done", counted(outermost.count(), "step"))
}
