//! What a retry leaves of a stuck run's journal.
//!
//! An entry is written as its step and its event. `?` marks an unknown outcome, and `*` an entry from before a retry.

use super::*;

const PAID: &str = "hold succeeded, lock succeeded, pay succeeded";

/// Four steps in order: `hold` and `lock`, which have undos, the commit `pay`, and `ship`.
fn order(ship_has_fallback: bool, has_alert: bool) -> Graph {
    let root = json!({"flow": {"steps": {"start": 1, "end": 5}, "handlers": has_alert.then_some(5)}});
    let vertices = json!([
        {"label": "", "shape": root, "effect": "none"},
        {"label": "hold", "shape": "leaf", "effect": "undoable"},
        {"label": "lock", "shape": "leaf", "effect": "undoable", "needs": [0]},
        {"label": "pay", "shape": "leaf", "effect": "commit", "needs": [1]},
        {"label": "ship", "shape": "leaf", "effect": "none", "needs": [2], "fallback": ship_has_fallback},
        {"label": "", "shape": {"handlers": {"steps": {"start": 6, "end": 7}}}, "effect": "none"},
        {"label": "alert", "shape": "leaf", "effect": "none"},
    ]);
    serde_json::from_value(vertices).unwrap()
}

/// A resolution is written as in `ship resolved work applied`, followed by `last` if it leaves no doubt.
fn parse(text: &str) -> Entry {
    let is_unknown = text.contains('?');
    let marks = json!({"applied": if is_unknown { "unknown" } else { "not_now" }});
    let error = json!({"kind": "failed", "message": "no", "marks": marks});
    let words = Vec::from_iter(text.trim_end_matches(['?', '*']).split(' '));
    let mut event = serde_json::to_value(event(words[1])).unwrap();
    if let [_, "resolved", part, found, ref last @ ..] = words[..] {
        let (value, error) = if found == "applied" { (Some("1"), None) } else { (None, Some(error)) };
        event["resolved"] =
            json!({"part": part, "value": value, "error": error, "is_last": last == ["last"]});
    } else if event[words[1]].get("error").is_some() {
        event[words[1]]["error"] = error;
        event[words[1]]["outcome_unknown"] = is_unknown.into();
    }
    let entry = Entry::new(Moment::START, words[0].into(), serde_json::from_value(event).unwrap());
    Entry { before_retry: text.ends_with('*'), ..entry }
}

fn describe(entry: &Entry) -> String {
    let event = match serde_json::to_value(&entry.event).unwrap() {
        Value::Object(event) => match event.into_iter().next().unwrap() {
            (name, fields) if name == "resolved" => {
                let found = if fields["error"].is_null() { "applied" } else { "not_applied" };
                format!("resolved {} {found}", fields["part"].as_str().unwrap())
            }
            (name, fields) if fields["outcome_unknown"] == true => name + "?",
            (name, _) => name,
        },
        name => name.as_str().unwrap().to_owned(),
    };
    format!("{} {event}{}", entry.step, if entry.before_retry { "*" } else { "" })
}

/// Replays a journal, and retries it. Entry N is at N ms, and lists attempt N if it has an error.
fn entries_after(graph: &Graph, journal: &str, resends: bool) -> Vec<Entry> {
    let mut run = Harness::unstarted(graph, Topology::Distributed);
    run.commands();
    let entries = Vec::from_iter(journal.split(", ").zip(0..).map(|(text, number)| {
        let mut entry = Entry { at_us: number * 1000, ..parse(text) };
        if entry.event.contents_mut().error.is_some() && !text.contains("resolved") {
            let attempt =
                json!({"number": number, "outcome": "failed", "started_ms": 0, "queued_ms": 0, "ran_ms": 0});
            entry.attempts.push(serde_json::from_value(attempt).unwrap());
        }
        entry
    }));
    let nodes = Vec::from_iter(entries.iter().map(|entry| run.replay(entry)));
    assert!(run.machine.is_stuck(), "{journal}");
    entries_after_retry(&run.schedule, entries, &nodes, resends)
}

/// What a retry makes of `rest`, in a journal that begins with `kept`.
fn retried(graph: &Graph, kept: &str, rest: &str, resends: bool) -> String {
    let entries = entries_after(graph, &format!("{kept}, {rest}"), resends);
    for began in entries.iter().filter(|entry| describe(entry).contains("began")) {
        assert!(began.attempts.is_empty(), "{rest} leaves the attempts of an earlier try in {began:?}");
    }
    let after = Vec::from_iter(entries.iter().map(describe)).join(", ");
    after.strip_prefix(kept).unwrap_or_else(|| panic!("{rest} gives {after}")).trim_start_matches(", ").into()
}

/// Each row has the entries that follow `kept`, and what a retry leaves of them.
#[track_caller]
fn assert_retries(graph: &Graph, kept: &str, rows: &[(&str, &str)]) {
    let found = Vec::from_iter(rows.iter().map(|&(rest, _)| (rest, retried(graph, kept, rest, true))));
    assert_eq!(found, Vec::from_iter(rows.iter().map(|&(rest, left)| (rest, left.to_owned()))));
}

#[test]
fn work_stays_sent_only_if_it_may_have_been_applied() {
    let graph = order(false, false);
    assert_retries(
        &graph,
        PAID,
        &[
            ("ship began, ship failed", ""),
            ("ship began, ship failed?", "ship began*"),
            ("ship began, ship paused, ship aborted", ""),
            ("ship began, ship paused?, ship aborted?", "ship began*"),
            ("ship began, ship resolved work not_applied*", ""),
            ("ship began, ship failed, ship resolved work applied*", "ship resolved work applied*"),
        ],
    );
    assert_eq!(retried(&graph, PAID, "ship began, ship failed?", false), "ship began");
}

#[test]
fn resolved_work_is_answered_unless_it_was_not_applied_and_other_doubts_are_left() {
    assert_retries(
        &order(false, false),
        PAID,
        &[
            (
                "ship began, ship failed?, ship resolved work applied last",
                "ship began, ship resolved work applied*",
            ),
            (
                "ship began, ship failed?, ship resolved work applied",
                "ship began*, ship resolved work applied*",
            ),
            (
                "ship began, ship failed?, ship resolved work not_applied last",
                "ship began, ship resolved work not_applied*",
            ),
            ("ship began, ship failed?, ship resolved work not_applied", ""),
        ],
    );
}

#[test]
fn work_is_not_run_again_while_its_fallback_may_stand() {
    let graph = order(true, false);
    let lost = "ship began, ship failed, ship fallback_began, ship fallback_failed?";
    let kept = "ship began, ship failed, ship fallback_began";
    assert_retries(
        &graph,
        PAID,
        &[
            ("ship began, ship failed, ship fallback_began, ship fallback_failed", ""),
            (lost, &format!("{kept}, ship fallback_began*")),
            (
                &format!("{lost}, ship resolved fallback applied"),
                &format!("{kept}, ship resolved fallback applied*"),
            ),
            (
                &format!("{lost}, ship resolved fallback not_applied last"),
                &format!("{kept}, ship resolved fallback not_applied*"),
            ),
            (&format!("{lost}, ship resolved fallback not_applied"), ""),
            (&format!("{kept}, ship resolved fallback not_applied*"), ""),
            (
                &format!("{kept}, ship resolved fallback not_applied*, ship resolved fallback applied"),
                &format!("{kept}, ship resolved fallback applied*"),
            ),
        ],
    );
}

#[test]
fn of_work_and_a_fallback_that_are_both_in_doubt_the_one_that_was_applied_counts() {
    let lost = "ship began, ship failed?, ship fallback_began, ship fallback_failed?";
    assert_retries(
        &order(true, false),
        PAID,
        &[
            (lost, "ship began*"),
            (
                "ship began, ship failed?, ship fallback_began, ship resolved fallback not_applied*",
                "ship began*",
            ),
            (
                &format!("{lost}, ship resolved work applied, ship resolved fallback not_applied last"),
                "ship began, ship resolved work applied*",
            ),
            (
                &format!("{lost}, ship resolved work not_applied, ship resolved fallback applied last"),
                "ship began, ship failed, ship fallback_began, ship resolved fallback applied*, \
                 ship resolved work not_applied*",
            ),
            (
                &format!("{lost}, ship resolved fallback applied"),
                "ship began, ship failed?, ship fallback_began, ship resolved fallback applied*",
            ),
        ],
    );
}

#[test]
fn an_undo_stays_sent_until_its_doubt_is_settled() {
    let lost = "hold undo_began, hold undo_failed?";
    assert_retries(
        &order(false, false),
        "hold began, hold failed?",
        &[
            ("hold undo_began, hold undo_failed", ""),
            ("hold undo_began, hold undo_paused?, hold undo_began, hold undo_failed", ""),
            (lost, "hold undo_began*"),
            (&format!("{lost}, hold resolved undo applied"), "hold resolved undo applied*, hold undone"),
            (&format!("{lost}, hold resolved undo not_applied"), "hold resolved undo not_applied*"),
            (&format!("{lost}, hold resolved work applied"), "hold undo_began*, hold resolved work applied*"),
            (
                &format!("{lost}, hold resolved work not_applied"),
                "hold resolved work not_applied*, hold undone",
            ),
        ],
    );
}

#[test]
fn a_resolved_write_keeps_the_time_and_the_attempts_of_its_own_end() {
    for (has_fallback, journal, end) in [
        (false, format!("{PAID}, ship failed?, ship resolved work applied"), 3),
        (true, format!("{PAID}, ship failed, ship fallback_failed?, ship resolved fallback applied"), 4),
        (false, "hold failed?, hold undo_failed?, hold resolved undo applied".into(), 1),
    ] {
        let answer = entries_after(&order(has_fallback, false), &journal, true).pop().unwrap();
        let attempts = Vec::from_iter(answer.attempts.iter().map(|attempt| u64::from(attempt.number)));
        assert_eq!((answer.at(), attempts), (at(end), vec![end]), "{journal}");
    }
}

#[test]
fn the_pause_of_an_undo_that_did_not_fail_is_kept_only_as_a_possible_send() {
    assert_retries(
        &order(false, false),
        "hold succeeded, lock succeeded, pay failed, lock undo_began",
        &[
            ("lock undo_paused, lock undone, hold undo_failed", "lock undone"),
            ("lock undo_paused?, lock undone, hold undo_failed", "lock undo_began, lock undone"),
        ],
    );
}

#[test]
fn an_on_failure_step_is_remembered_if_it_may_have_been_applied() {
    assert_retries(
        &order(false, true),
        PAID,
        &[
            ("ship failed, alert began, alert succeeded", "alert sent_on_failure*"),
            ("ship failed, alert began, alert failed?", "alert sent_on_failure*"),
            ("ship failed, alert began, alert failed", ""),
            ("alert sent_on_failure*, ship failed, alert skipped", "alert sent_on_failure*"),
        ],
    );
}
