//! The stored runs that are stuck, late, under way or waiting: how many there are, and a few of each.

use std::time::Duration;

use futures_util::future::join_all;
use maud::{Markup, html};
use stepweave::{Outcome, UndoStatus};
use stepweave_draw::html::step_names;
use stepweave_draw::text::clipped;
use stepweave_durable::unstable::host::now;
use stepweave_durable::{ActionKind, Inspection, Query, RunStatus, RunSummary, Store, StoreError};

use super::buttons::{buttons, doubts};
use super::cells::{
    awaited, dash, flow_link, reason, relative, run_link, runs_address, sentence, status, text,
};
use super::page::section;
use super::params::address;
use super::table::Cell::{Buttons, Labelled, Plain, Wide};
use super::table::{Row, table};

const MAX_LISTED: usize = 5;
const MAX_KEY_COLUMNS: usize = 48;
/// A run that is younger than this is not listed as under way, or the list would change faster than it can be read.
const MIN_AGE: Duration = Duration::from_secs(5);
/// A waiting run is late once it has been due for this long.
const MIN_LATENESS: Duration = Duration::from_secs(2);

pub struct UnfinishedRuns<'a> {
    flow: Option<&'a str>,
    pub stuck: Group<Inspection>,
    pub late: Group<RunSummary>,
    pub running: Group<Inspection>,
    pub queued: Group<RunSummary>,
    pub waiting: Group<RunSummary>,
}

pub struct Group<T> {
    pub count: u64,
    newest: Vec<T>,
}

impl Group<RunSummary> {
    /// Counts the runs of `all`, and lists a few of those that `listed` leaves.
    async fn read(
        store: &Store,
        all: Query,
        listed: impl FnOnce(Query) -> Query,
    ) -> Result<Self, StoreError> {
        let count = store.count(all.clone()).await?;
        let newest =
            if count == 0 { Vec::new() } else { store.list(listed(all).limit(MAX_LISTED)).await?.runs };
        Ok(Self { count, newest })
    }

    /// Leaves out a run whose status has changed since it was listed.
    async fn inspected(self, store: &Store) -> Group<Inspection> {
        let inspect = async |listed: &RunSummary| {
            store.inspect(listed.id).await.ok().filter(|run| run.status == listed.status)
        };
        let newest = join_all(self.newest.iter().map(inspect)).await;
        Group { count: self.count, newest: newest.into_iter().flatten().collect() }
    }
}

impl<'a> UnfinishedRuns<'a> {
    /// Reads those of one flow, or of all flows.
    pub async fn read(store: &Store, flow: Option<&'a str>) -> Result<Self, StoreError> {
        let with = |status| match flow {
            Some(flow) => Query::new().status(status).flow(flow),
            None => Query::new().status(status),
        };
        let now = now(store);
        let old_enough = |query: Query| query.until(now - MIN_AGE);
        let (stuck, late, running, queued, waiting) = tokio::try_join!(
            Group::read(store, with(RunStatus::Stuck), |all| all),
            Group::read(store, with(RunStatus::Waiting).due_by(now - MIN_LATENESS), |all| all),
            Group::read(store, with(RunStatus::Running), old_enough),
            Group::read(store, with(RunStatus::Queued), old_enough),
            Group::read(store, with(RunStatus::Waiting), |all| all),
        )?;
        let (stuck, running) = tokio::join!(stuck.inspected(store), running.inspected(store));
        Ok(Self { flow, stuck, late, running, queued, waiting })
    }

    /// The sections that need an operator.
    pub fn trouble(&self) -> Markup {
        let stuck = self.stuck.newest.iter().map(|run| {
            first_cells(run)
                .changing(Labelled, "Stuck", relative(run.ended_at.unwrap_or(run.submitted_at)))
                .changing(
                    Wide,
                    "Why",
                    html! { p.owed { "Has yet to " (remaining_work(run)) } (why_stuck(run)) },
                )
                .changing(Buttons, "", buttons(run, &[ActionKind::Resolve, ActionKind::Retry]))
        });
        let late_remark = html! {
            span { "they are due, and no slot is free or the store cannot be written" }
            a href=(late_address(self.flow)) { (self.late.count) " late in all" }
        };
        html! {
            @if !self.stuck.newest.is_empty() {
                (section("stuck", "Stuck runs", self.link(self.stuck.count, RunStatus::Stuck), table(stuck)))
            }
            @if !self.late.newest.is_empty() {
                (section("late", "Late timers", late_remark, table(self.late.newest.iter().map(waiting_row))))
            }
        }
    }

    /// The sections of runs that need no help. A long wait is no sign of trouble, so waiting runs have their own.
    pub fn under_way(&self) -> Markup {
        let row = |run: &RunSummary, place: Markup| {
            first_cells(run)
                .changing(Plain, "Status", status(run.status))
                .cell(Labelled, "Accepted", relative(run.submitted_at))
                .changing(Wide, "Where it is", place)
        };
        let running = self.running.newest.iter().map(|run| row(run, place(run)));
        let queued = self.queued.newest.iter().map(|run| row(run, html! {}));
        let rows = Vec::from_iter(running.chain(queued).take(MAX_LISTED));
        let links = html! {
            (self.link(self.running.count, RunStatus::Running)) (self.link(self.queued.count, RunStatus::Queued))
        };
        html! {
            @if !rows.is_empty() { (section("unfinished", "Stored runs under way", links, table(rows))) }
            @if !self.waiting.newest.is_empty() {
                @let link = self.link(self.waiting.count, RunStatus::Waiting);
                (section("waiting", "Waiting runs", link, table(self.waiting.newest.iter().map(waiting_row))))
            }
        }
    }

    fn link(&self, count: u64, status: RunStatus) -> Markup {
        html! { @if count > 0 { a href=(runs_address(self.flow, status)) { (count) " " (status) " in all" } } }
    }
}

/// The address of the waiting runs that are late, of one flow or of all.
pub fn late_address(flow: Option<&str>) -> String {
    let age = humantime::format_duration(MIN_LATENESS).to_string();
    address("/runs", flow.map(|flow| ("flow", flow)).into_iter().chain([("due_by", &*age)]))
}

pub fn key(run: &RunSummary) -> Markup {
    run.key.as_deref().map_or_else(dash, |key| html! { span.key { (text(&clipped(key, MAX_KEY_COLUMNS))) } })
}

fn first_cells(run: &RunSummary) -> Row {
    Row::new(run.id).cell(Plain, "Run", run_link(run.id)).cell(Plain, "Flow", flow_link(&run.flow)).cell(
        Labelled,
        "Key",
        key(run),
    )
}

fn waiting_row(run: &RunSummary) -> Row {
    first_cells(run).cell(Labelled, "Accepted", relative(run.submitted_at)).changing(
        Wide,
        "Where it is",
        html! { @if let Some(waiting) = &run.waiting { "waits for " (awaited(waiting)) } },
    )
}

/// Says what a running run's cancellation waits for, or else which step the run is at.
fn place(run: &Inspection) -> Markup {
    let Some(progress) = &run.progress else { return html! {} };
    match (&progress.cancellation, progress.steps.first()) {
        (Some(cancellation), _) => sentence(&cancellation.to_string()),
        (None, Some(step)) => reason(Some(&step.name), &step.describe()),
        (None, None) => html! {},
    }
}

/// An undo's error comes before the run's own, since that is what must be mended before a retry.
fn why_stuck(run: &Inspection) -> Markup {
    let mut steps = run.report().into_iter().flat_map(|report| &report.steps);
    match (steps.find_map(|step| Some((&step.name, step.undo_error.as_ref()?))), &run.error) {
        (Some((step, error)), _) => reason(Some(&format!("undo {step}")), &error.message),
        (None, Some(error)) => reason(error.step.as_deref(), &error.message),
        (None, None) => html! {},
    }
}

/// Says what a stuck run has left to do, and which of its writes may have been applied.
fn remaining_work(run: &Inspection) -> Markup {
    let all_steps = run.report().map_or(&[][..], |report| &report.steps);
    let steps = || all_steps.iter().filter(|step| !step.on_failure);
    let undos = steps().filter(|step| matches!(step.undo, Some(UndoStatus::Failed | UndoStatus::Owed)));
    let undos = Vec::from_iter(undos.rev().map(|step| &*step.name));
    let unfinished = steps()
        .filter(|step| matches!(step.outcome, Outcome::Failed | Outcome::Cancelled | Outcome::NotStarted));
    // A fan-out, a loop or a nested flow stands for the steps inside it.
    let unfinished = Vec::from_iter(unfinished.map(|step| &*step.name).filter(|name| !name.contains('/')));
    html! {
        @if !undos.is_empty() { "undo " (step_names(&undos, ", ")) }
        @else if !unfinished.is_empty() { "finish " (step_names(&unfinished, ", ")) }
        @else { "end" }
        @if let [first, others @ ..] = doubts(run) {
            "; first check whether " (sentence(&first.to_string()))
            @if !others.is_empty() { " and " (others.len()) " more" }
            " went through"
        }
    }
}
