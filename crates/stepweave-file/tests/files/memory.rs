//! What runs of flow files charge to the budget for memory, and what happens when it is short.

use std::io::Write;

use flate2::Compression;
use flate2::write::GzEncoder;
use futures_util::future::join_all;
use stepweave::unstable::memory::Account;
use stepweave::{ErrorKind, MemoryBudget, Run, UndoStatus};
use stepweave_file::Json;

use crate::backend::{Backend, json, reply};
use crate::{result, run_with};

const MIB: usize = 1 << 20;
const JSON: &str = "content-type: application/json";

/// A list of tiny objects, of about this many bytes.
fn rows(bytes: usize) -> String {
    format!("[{}]", vec![r#"{"id":7}"#; bytes / 9].join(","))
}

fn gzip(text: &str) -> Vec<u8> {
    let mut encoder = GzEncoder::new(Vec::new(), Compression::fast());
    encoder.write_all(text.as_bytes()).unwrap();
    encoder.finish().unwrap()
}

/// Answers with `bytes` of rows, in each way in which they can come. `/small` and any `DELETE` get next to nothing.
async fn backend(bytes: usize) -> Backend {
    let rows = rows(bytes);
    let replies = [
        ("/sized", json(200, &rows)),
        ("/unsized", format!("HTTP/1.1 200 X\r\n{JSON}\r\n\r\n{rows}").into_bytes()),
        ("/gzip", reply(200, &format!("{JSON}\ncontent-encoding: gzip"), gzip(&rows))),
        ("/spaced", json(200, &format!(" {} ", rows.replace(',', ", ")))),
        ("/text", reply(200, "content-type: text/plain", &rows)),
        ("/bytes", reply(200, "content-type: application/pdf", &rows)),
        ("/error", json(400, &rows)),
    ];
    let replies = std::sync::Arc::new(replies);
    Backend::start(move |request| match replies.iter().find(|(path, _)| request.line.contains(path)) {
        Some((_, reply)) => reply.clone(),
        None => json(200, "[1]"),
    })
    .await
}

async fn run(backend: &Backend, budget: &MemoryBudget, flow: &str) -> Run<Json> {
    run_with(backend.loader().memory(budget), flow, "{}").await
}

fn get(path: &str, output: &str) -> String {
    format!("{{steps: {{a: {{get: '${{env.URL}}/{path}'}}}}, output: '${{{output}}}'}}")
}

/// Large lists are freed on another thread.
async fn until_all_is_free(budget: &MemoryBudget) {
    let freeing = async {
        while budget.stats().used > 0 {
            tokio::task::yield_now().await;
        }
    };
    tokio::time::timeout(std::time::Duration::from_secs(30), freeing).await.expect("memory is still charged");
}

#[tokio::test]
async fn a_reply_is_charged_once_for_as_long_as_its_run_lives() {
    let (backend, budget) = (backend(MIB).await, MemoryBudget::new(64 * MIB));
    for path in ["sized", "unsized", "gzip", "spaced", "text", "bytes", "error"] {
        let run = run(&backend, &budget, &get(path, "steps.a")).await;
        let used = budget.stats().used;
        assert!((MIB * 9 / 10..MIB * 5 / 4).contains(&used), "{path} takes {used}");
        if !matches!(path, "text" | "bytes" | "error") {
            assert!(result(&run) == rows(MIB), "{path} is altered");
        }
        drop(run);
        until_all_is_free(&budget).await;
    }
}

#[tokio::test]
async fn replies_that_do_not_fit_together_take_turns() {
    let (backend, budget) = (backend(MIB / 2).await, MemoryBudget::new(8 * MIB));
    for path in ["sized", "unsized", "gzip", "text"] {
        let flow = get(path, "size(steps.a) > 1000");
        let results = join_all((0..12).map(async |_| result(&run(&backend, &budget, &flow).await))).await;
        assert_eq!(results, ["true"; 12], "{path}");
    }
    assert!(budget.stats().waits > 0);
}

#[tokio::test]
async fn a_run_that_can_never_fit_fails_for_good_and_names_the_flag() {
    let (backend, budget) = (backend(MIB / 2).await, MemoryBudget::new(3 * MIB));
    let fan_out = "steps: {a: {for_each: '${range(20)}', concurrency: 2, get: '${env.URL}/text'}}";
    let every_page =
        "steps: {a: {get: '${env.URL}/sized?${iteration}', repeat: {while: '${iteration < 20}'}}}";
    let built = "steps: {a: {for_each: '${range(40)}', value: '${range(5000)}'}}";
    let parsed = get("sized", "steps.a.map(row, row.id).sum()");
    for flow in [fan_out, every_page, built, &parsed, "output: '${range(1000000)}'"] {
        let run = run(&backend, &budget, flow).await;
        let error = run.result().unwrap_err();
        assert!(
            error.cause().is_permanent() && error.to_string().contains("`--max-memory`"),
            "{flow}: {error}"
        );
        drop(run);
        until_all_is_free(&budget).await;
    }
    let tiny = MemoryBudget::new(MIB / 4);
    for path in ["sized", "unsized", "gzip"] {
        let error = result(&run(&backend, &tiny, &get(path, "steps.a")).await);
        assert!(error.contains("step `a`") && error.contains("`--max-memory`"), "{error}");
    }
}

#[tokio::test]
async fn a_loop_that_keeps_its_last_round_stays_flat_and_a_list_is_not_parsed_for_one_item() {
    let (backend, budget) = (backend(MIB / 2).await, MemoryBudget::new(3 * MIB));
    let flow = "
steps:
  a: {get: '${env.URL}/sized?${iteration}', repeat: {while: '${iteration < 12}', keep: last}}
output: ${[size(steps.a), steps.a[100].id]}";
    assert_eq!(result(&run(&backend, &budget, flow).await), "[58254,7]");
}

#[tokio::test]
async fn an_expression_waits_for_memory_and_then_gives_its_value() {
    let (backend, budget) = (backend(0).await, MemoryBudget::new(16 * MIB));
    for flow in [
        "output: '${size(range(50000))}'",
        "{steps: {a: {value: '${size(range(50000))}'}}, output: '${steps.a}'}",
    ] {
        let held = Account::new(&budget).charge(14 * MIB);
        let (run, ()) = tokio::join!(run(&backend, &budget, flow), async {
            stepweave::unstable::memory::until_pressure(&budget).await;
            drop(held);
        });
        assert_eq!(result(&run), "50000");
    }
}

#[tokio::test]
async fn when_others_hold_the_memory_a_read_is_rejected_and_its_run_is_still_undone() {
    let (backend, budget) = (backend(2 * MIB).await, MemoryBudget::new(8 * MIB));
    let _held = Account::new(&budget).charge(8 * MIB);
    let flow = "
sequential: true
steps:
  lock: {post: '${env.URL}/small', undo: {delete: '${env.URL}/small'}}
  a: {get: '${env.URL}/sized', timeout: 2s}";
    let run = run(&backend, &budget, flow).await;
    assert_eq!(run.result().unwrap_err().kind(), ErrorKind::Rejected, "{}", result(&run));
    assert_eq!(run.report().steps[0].undo, Some(UndoStatus::Done));
}

#[tokio::test]
async fn a_write_whose_replies_are_large_is_rejected_before_it_is_sent() {
    let (backend, budget) = (backend(2 * MIB).await, MemoryBudget::new(8 * MIB));
    let text = "{steps: {a: {post: '${env.URL}/sized', timeout: 2s}}, output: 1}";
    let flow = backend.loader().memory(&budget).load_text("flow.yaml", text).unwrap();
    assert_eq!(result(&flow.run(&()).unwrap().await), "1");
    let _held = Account::new(&budget).charge(7 * MIB);
    let error = flow.run(&()).unwrap().await.into_result().unwrap_err();
    assert_eq!((error.kind(), error.cause().is_outcome_unknown()), (ErrorKind::Rejected, false));
    assert_eq!(backend.lines().len(), 1);
}

#[tokio::test]
async fn a_write_reserves_all_that_reading_a_compressed_reply_or_one_of_unknown_length_takes() {
    for path in ["gzip", "unsized"] {
        let (backend, budget) = (backend(2 * MIB).await, MemoryBudget::new(8 * MIB));
        let text = format!("{{steps: {{a: {{post: '${{env.URL}}/{path}', timeout: 2s}}}}, output: 1}}");
        let flow = backend.loader().memory(&budget).load_text("flow.yaml", &text).unwrap();
        for _ in 0..2 {
            assert_eq!(result(&flow.run(&()).unwrap().await), "1");
        }
        let _held = Account::new(&budget).charge(4 * MIB);
        assert_eq!(flow.run(&()).unwrap().await.result().unwrap_err().kind(), ErrorKind::Rejected);
        assert_eq!(backend.lines().len(), 2);
    }
}

#[tokio::test]
async fn after_a_reply_that_there_was_no_memory_for_the_next_write_is_not_sent() {
    let (backend, budget) = (backend(2 * MIB).await, MemoryBudget::new(8 * MIB));
    let text = "{steps: {a: {post: '${env.URL}/sized', timeout: 1s}}, output: '${steps.a}'}";
    let flow = backend.loader().memory(&budget).load_text("flow.yaml", text).unwrap();
    let _held = Account::new(&budget).charge(8 * MIB);
    for is_unknown in [true, false] {
        let error = flow.run(&()).unwrap().await.into_result().unwrap_err();
        assert_eq!(error.cause().is_outcome_unknown(), is_unknown, "{error}");
    }
    assert_eq!(backend.lines().len(), 1);
}

#[tokio::test]
async fn a_write_whose_reply_there_is_no_memory_for_succeeds_unless_the_reply_is_needed() {
    let backend = backend(2 * MIB).await;
    // The first budget has no room for the body, and the second none for the copy that decoding it makes.
    for budget in [MIB, 3 * MIB].map(MemoryBudget::new) {
        let write = async |keys: &str, rest: &str| {
            let flow = format!("steps: {{a: {{post: '${{env.URL}}/text', {keys}}}}}\n{rest}");
            run(&backend, &budget, &flow).await
        };
        assert_eq!(result(&write("commit: true", "output: ${info.a.status}").await), "200");
        for (keys, rest, is_known) in [
            ("", "output: ${size(steps.a)}", true),
            ("", "", true),
            ("undo: {delete: '${env.URL}/small/${result == null}'}", "output: 1", true),
            ("repeat: {while: '${previous == null}'}", "output: 1", true),
            ("fail_when: '${reply == 1}'", "output: 1", false),
        ] {
            let error = write(keys, rest).await.into_result().unwrap_err();
            let message = error.to_string();
            assert!(error.cause().is_outcome_unknown() && message.contains("`--max-memory`"), "{message}");
            assert_eq!(message.contains("was applied, as it was answered 200"), is_known, "{message}");
        }
    }
}

#[tokio::test]
async fn a_first_burst_of_writes_with_large_replies_takes_turns() {
    let backend = backend(MIB / 2).await;
    for path in ["sized", "unsized", "gzip", "text"] {
        let text = format!(
            "{{steps: {{a: {{post: '${{env.URL}}/{path}'}}, b: {{value: '${{size(toJson(steps.a)) > 1000}}'}}}}, \
             output: '${{steps.b}}'}}"
        );
        let flow =
            backend.loader().memory(&MemoryBudget::new(8 * MIB)).load_text("flow.yaml", &text).unwrap();
        let results = join_all((0..30).map(async |_| result(&flow.run(&()).unwrap().await))).await;
        assert_eq!(results, ["true"; 30], "{path}");
    }
}

#[tokio::test]
async fn the_window_that_a_zstd_reply_asks_for_counts() {
    // A frame of one block, which repeats a letter 128 Ki times.
    let frame = |window_log: u8| [0x28, 0xb5, 0x2f, 0xfd, 0, (window_log - 10) << 3, 0x03, 0x00, 0x10, b'x'];
    for (window_log, expected) in [(20, "131072"), (27, "`--max-memory`")] {
        let headers = "content-type: text/plain\ncontent-encoding: zstd";
        let backend = Backend::always(reply(200, headers, frame(window_log))).await;
        let result = result(&run(&backend, &MemoryBudget::new(64 * MIB), &get("", "size(steps.a)")).await);
        assert!(result.contains(expected), "{result}");
    }
}
