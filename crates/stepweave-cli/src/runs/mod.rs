//! `stepweave runs`: a server's stored runs, through its admin address.

use std::io::{self, IsTerminal};

use reqwest::Method;
use serde::Deserialize;
use stepweave::{Report, RunId};
use stepweave_draw::RowLimits;
use stepweave_draw::terminal::waterfall;
use stepweave_draw::text::{clipped, printable};
use stepweave_file::Json;

use crate::admin_client::AdminClient;
use crate::args::{ListArgs, RunsArgs, RunsCommand};
use crate::exit::{CommandError, Exit};
use crate::input::{InputText, SizeLimit};
use crate::terminal::{self, table};
use crate::{stderr, stdout};

const DETAIL_COLUMNS: usize = 80;
const SIGNAL_SIZE: SizeLimit = SizeLimit { bytes: 256 << 10, name: "signal-size" };

#[derive(Deserialize)]
struct Page {
    runs: Vec<StoredRun>,
    next: Option<String>,
}

#[derive(Deserialize)]
struct StoredRun {
    id: RunId,
    flow: String,
    status: String,
    key: Option<String>,
    submitted_at: String,
    error: Option<RunError>,
    waiting: Option<Waiting>,
    report: Option<Report>,
    #[serde(default)]
    in_doubt: Vec<String>,
}

#[derive(Deserialize)]
struct Waiting {
    until: Option<String>,
    signals: Vec<String>,
}

impl Waiting {
    fn describe(&self) -> String {
        let awaited = match &self.signals[..] {
            [] => "a timer, or to retry a step or an undo".into(),
            [name] => format!("the signal `{name}`"),
            names => format!("the signals `{}`", names.join("`, `")),
        };
        let wakes = self.until.as_ref().map(|until| format!("; it wakes at {until}")).unwrap_or_default();
        format!("waits for {awaited}{wakes}")
    }
}

#[derive(Deserialize)]
struct RunError {
    message: String,
}

pub async fn runs(RunsArgs { command, admin, json }: RunsArgs) -> Result<Exit, CommandError> {
    let admin = AdminClient::new(&admin)?;
    let stored = |method, rest: String| admin.request(method, &format!("api/stored{rest}"));
    match command {
        RunsCommand::List(ListArgs { flow, status, limit, after }) => {
            let query =
                [("flow", flow), ("status", status), ("limit", Some(limit.to_string())), ("after", after)];
            let text = admin.send(stored(Method::GET, String::new()).query(&query)).await?;
            if json { stdout::raw(text + "\n") } else { list(admin.parse(&text)?) }?;
        }
        RunsCommand::Show { id } => {
            let text = admin.send(stored(Method::GET, format!("/{id}"))).await?;
            if json { stdout::raw(text + "\n") } else { show(admin.parse(&text)?) }?;
        }
        RunsCommand::Cancel { id } => {
            admin.send(stored(Method::POST, format!("/{id}/cancel"))).await?;
            stderr::info(
                "It will be undone. Past its point of no return only its waits are ended, which leaves it stuck.\n\
                 `stepweave runs show` has the result.\n",
            );
        }
        RunsCommand::Signal { id, name, value } => {
            let InputText { origin, text } = InputText::from_argument("the value", &value, SIGNAL_SIZE)?;
            if let Err(error) = text.parse::<Json>() {
                let help = r#"text needs quotes of its own, as in '"yes"'"#;
                return Err(CommandError::refused(format!("{origin} is not JSON: {error}; {help}")));
            }
            admin
                .send(stored(Method::POST, format!("/{id}/signal")).query(&[("name", name)]).body(text))
                .await?;
            stderr::info("The run has the signal. `stepweave runs show` says where it is.\n");
        }
        RunsCommand::Retry { id, yes } => {
            let run: StoredRun = admin.parse(&admin.send(stored(Method::GET, format!("/{id}"))).await?)?;
            if !run.in_doubt.is_empty() {
                confirm_resending(&run.in_doubt.join(", "), yes)?;
            }
            admin.send(stored(Method::POST, format!("/{id}/retry"))).await?;
            stderr::info("It is queued again. `stepweave runs show` has the result.\n");
        }
        RunsCommand::Discard { id } => {
            admin.send(stored(Method::POST, format!("/{id}/discard"))).await?;
            stderr::info("It is discarded. Nothing more will be sent for it.\n");
        }
    }
    Ok(Exit::Done)
}

/// Asks before a write is sent again, but only at a terminal: a script has confirmed by giving the command.
fn confirm_resending(writes: &str, yes: bool) -> Result<(), CommandError> {
    stderr::info(format_args!(
        "A retry sends {} again, though that may have gone through.\n",
        printable(writes)
    ));
    if yes || !io::stdin().is_terminal() {
        return Ok(());
    }
    stderr::info("Have you seen at the backend that it did not? [y/N] ");
    let answer = io::stdin().lines().next().and_then(Result::ok).unwrap_or_default();
    match answer.trim().to_lowercase().as_str() {
        "y" | "yes" => Ok(()),
        _ => Err(CommandError::refused("the run was not retried")),
    }
}

fn list(page: Page) -> Result<(), CommandError> {
    if page.runs.is_empty() {
        stderr::info("There are no such runs.\n");
        return Ok(());
    }
    let mut rows = vec![["ID", "FLOW", "STATUS", "SUBMITTED", "DETAIL"].map(String::from)];
    for run in page.runs {
        let detail = run.waiting.map(|waiting| waiting.describe()).or(run.error.map(|error| error.message));
        let detail = clipped(&detail.unwrap_or_default(), DETAIL_COLUMNS);
        rows.push([run.id.to_string(), run.flow, run.status, run.submitted_at, detail]);
    }
    stdout::styled(table(&rows))?;
    if let Some(cursor) = page.next {
        stderr::info(format_args!("There are more: add --after {}\n", printable(&cursor)));
    }
    Ok(())
}

fn show(run: StoredRun) -> Result<(), CommandError> {
    let key = run.key.map(|key| format!(", with the key `{key}`")).unwrap_or_default();
    let head =
        format!("Run {} of {}: {}. Submitted at {}{key}.", run.id, run.flow, run.status, run.submitted_at);
    let rest = match run.report {
        Some(report) => format!("\n{}", waterfall(&report, terminal::width(), RowLimits::TERMINAL)),
        None if let Some(waiting) = &run.waiting => {
            let mut text = format!("It {}.\n", printable(&waiting.describe()));
            if !waiting.signals.is_empty() {
                text += &format!("To send one: stepweave runs signal {} NAME JSON\n", run.id);
            }
            text
        }
        None => run.error.map(|error| printable(&error.message) + "\n").unwrap_or_default(),
    };
    stdout::styled(format_args!("{}\n{rest}", printable(&head)))
}
