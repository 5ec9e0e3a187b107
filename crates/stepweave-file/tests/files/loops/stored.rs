//! A `repeat` in a stored run, and in one that version 1 stored.

use std::sync::{Arc, Mutex};
use std::task;
use std::time::{Duration, SystemTime};

use serde_json::json;
use stepweave::unstable::journal::{Entry, Exit, Journal, Mode, SavedRun};
use stepweave::{RunId, RunOptions};
use stepweave_file::unstable::stored::StoredFile;
use stepweave_file::{Json, Loader};

use crate::backend::{Backend, reply};
use crate::result;

const PAGES: &str = "
steps:
  pages:
    call: write
    with: ${index}
    read_only: false
    retry: 2
    repeat: {while: '${previous < 2}'}
output: ${steps.pages}
";

#[derive(Default)]
struct Entries(Vec<Entry>);

impl Journal for Entries {
    fn append(&mut self, entry: Entry) {
        self.0.push(entry);
    }

    fn poll_saved(&mut self, _: &mut task::Context<'_>) -> usize {
        self.0.len()
    }
}

struct Resumed {
    result: String,
    /// The path and the idempotency key of each call.
    calls: Vec<(String, String)>,
    appended: Vec<Entry>,
}

/// Carries on a run of a file that was stored by this `version`, which version 1 left out.
async fn resume(version: Option<u32>, flow: &str, entries: &[Entry]) -> Resumed {
    let calls = Arc::new(Mutex::new(Vec::new()));
    let made = Arc::clone(&calls);
    let loader = Loader::new().function("write", async move |cx, with: Json| {
        made.lock().unwrap().push((cx.step().to_owned(), cx.idempotency_key()));
        Ok(with)
    });
    let archive = json!({"version": version, "path": "flow.yaml", "sources": {"flow.yaml": flow}});
    let file = StoredFile::restore(&loader, &archive.to_string()).unwrap();
    let run_id = RunId::parse(&"1".repeat(32)).unwrap();
    let saved =
        SavedRun { run_id, started_at: SystemTime::now(), age: Duration::ZERO, entries: entries.to_vec() };
    let mut journal = Entries::default();
    let exit = file.run("{}", None, RunOptions::new(), saved, Mode::Local(&mut journal)).await.unwrap();
    let Exit::Ended(run) = exit else { panic!("the run did not end") };
    let calls = calls.lock().unwrap().clone();
    Resumed { result: result(&run), calls, appended: journal.0 }
}

#[tokio::test(start_paused = true)]
async fn a_crash_at_any_entry_repeats_at_most_one_round() {
    for (flow, output) in [(PAGES.to_owned(), "[0,1,2]"), (PAGES.replace("2}'}", "2}', keep: last}"), "2")] {
        let whole = resume(Some(2), &flow, &[]).await;
        for saved in 0..=whole.appended.len() {
            let entries = &whole.appended[..saved];
            let has_succeeded = |entry: &&Entry| json!(entry)["event"].get("succeeded").is_some();
            let rounds_done = entries.iter().filter(has_succeeded).count();
            let resumed = resume(Some(2), &flow, entries).await;
            assert_eq!((&*resumed.result, &resumed.calls[..]), (output, &whole.calls[rounds_done..]));
        }
    }
}

#[tokio::test]
async fn a_relative_link_leads_to_the_same_page_after_a_crash() {
    let backend = Backend::start(|request| match &*request.line {
        "GET /" => reply(200, "", r#"{"next": "a/"}"#),
        "GET /a/" => reply(200, "", r#"{"next": "b/"}"#),
        line => reply(200, "", json!({"next": null, "line": line}).to_string()),
    })
    .await;
    let flow = "
steps:
  pages: {get: 'URL', link: '${previous.?next}', repeat: {while: '${previous.next != null}'}}
output: ${steps.pages[2].line}
"
    .replace("URL", &backend.url);
    let whole = resume(Some(2), &flow, &[]).await;
    for saved in 0..=whole.appended.len() {
        assert_eq!(resume(Some(2), &flow, &whole.appended[..saved]).await.result, r#""GET /a/b/""#);
    }
}

#[tokio::test]
async fn a_run_of_version_1_sends_and_reads_what_it_did_then() {
    let headers = "content-type: application/octet-stream\nset-cookie: a=1\nset-cookie: b=2";
    let backend = Backend::always(reply(200, headers, "text")).await;
    let flow = "
sequential: true
steps:
  a: {put: 'URL', headers: {content-type: 'text/plain; charset=gbk'}, body: 库}
  b: {put: 'URL', headers: {content-type: 'text/plain; charset=utf8mb4'}, body: 库}
  c: {put: 'URL', headers: {content-type: multipart/form-data}, body: {a: 1}}
output: ${[steps.a, info.a.headers.set-cookie]}
"
    .replace("URL", &backend.url);
    assert_eq!(resume(None, &flow, &[]).await.result, r#"["text","a=1, b=2"]"#);
    let bodies: Vec<_> = backend.requests().into_iter().map(|request| request.body).collect();
    assert_eq!(bodies, ["库", "库", r#"{"a":1}"#]);
}

#[tokio::test(start_paused = true)]
async fn a_run_of_version_1_finishes_with_the_same_keys() {
    let entries = |journal| serde_json::from_value::<Vec<Entry>>(journal).unwrap();
    let began = json!({"at_us": 0, "event": "began", "step": "pages"});
    let cut_off = resume(None, PAGES, &entries(json!([began]))).await;
    assert_eq!(cut_off.result, "[0,1,2]");
    assert_eq!(cut_off.calls, resume(Some(2), PAGES, &[]).await.calls);

    let ended = json!({"at_us": 1, "event": {"succeeded": {"value": r#"{"value":[7]}"#}}, "step": "pages"});
    let done = resume(None, PAGES, &entries(json!([began, ended]))).await;
    assert_eq!((&*done.result, done.calls.len()), ("[7]", 0));

    // Version 1 allowed `index` beside `for_each`, as the item's number.
    let each = "steps: {a: {for_each: [x, y], value: '${index}', repeat: {while: false}}}";
    assert_eq!(resume(None, each, &[]).await.result, r#"{"a":[[0],[1]]}"#);
}
