//! The `signal` action, and signals as a store keeps them.

use std::sync::{Arc, Mutex};

use futures_util::future::BoxFuture;
use stepweave::RunOptions;
use stepweave_file::unstable::stored::{OutgoingSignal, SendError, SignalSender, Signals, StoredFile};
use stepweave_file::{Failure, Json};

use crate::flow_tests::{checked, passes, refuses};
use crate::{loader, result, run};

const DECIDE: &str = "
input: {shop: string, number: number, approved: boolean}
steps:
  tell:
    signal: {flow: expense, key: '${[input.shop, input.number]}', caller: '${input.shop}', name: decision}
    with: {approved: '${input.approved}'}
    retry: 2
output: {}
";

/// Records what it is sent, and refuses all but the first signal.
#[derive(Default)]
struct Recorder(Mutex<Vec<String>>);

impl SignalSender for Recorder {
    fn send(&self, signal: OutgoingSignal) -> BoxFuture<'_, Result<(), SendError>> {
        let OutgoingSignal { flow, key, caller, name, value } = signal;
        let mut sent = self.0.lock().unwrap();
        sent.push(format!("{flow} {key} {caller:?} {name} {value}"));
        let result = if sent.len() == 1 { Ok(()) } else { Err(SendError::Conflict("it has another".into())) };
        Box::pin(async move { result })
    }
}

#[tokio::test]
async fn a_signal_goes_to_the_runs_sender_and_a_refusal_is_meant_for_the_caller() {
    let input = r#"{"shop": "north", "number": 7.0, "approved": true}"#;
    let recorder = Arc::new(Recorder::default());
    let flow = loader().load_text("decide.yaml", DECIDE).unwrap();
    let send = || {
        let options = RunOptions::new().value(Signals(recorder.clone()));
        flow.run_with(&input.parse::<Json>().unwrap(), options).unwrap()
    };
    assert_eq!(result(&send().await), "{}");
    assert_eq!(
        *recorder.0.lock().unwrap(),
        [r#"expense ["north",7] Some("north") decision {"approved":true}"#]
    );

    let error = send().await.into_result().unwrap_err();
    let failure = error.cause().downcast_ref::<Failure>().unwrap();
    assert_eq!((failure.status(), failure.is_meant_for_caller()), (Some(409), true));
    assert_eq!(recorder.0.lock().unwrap().len(), 2);

    assert!(
        result(&run(DECIDE, input).await).ends_with("a `signal` step needs a store, and this run has none")
    );
}

#[tokio::test(start_paused = true)]
async fn a_test_mocks_a_signal_step_and_sees_what_it_sends() {
    let tests = r#"
input: {shop: north, number: 7, approved: false}
tests:
  it is sent:
    mocks: {tell: {}}
    expect:
      calls: {tell: {flow: expense, key: '["north",7]', caller: north, name: decision, with: {approved: false}}}
  the wait is over: {mocks: {tell: {status: 410}}, expect: {error: {status: 410}, calls: {tell: 1}}}
  it is sent again: {mocks: {tell: [{lost: reset}, {}]}, expect: {status: succeeded, calls: {tell: 2}}}
  a key is never empty: {input: {shop: ''}, expect: {error: {message: "the signal's `key` has no value"}}}
"#;
    passes(DECIDE, tests).await;
}

#[test]
fn a_signal_step_that_cannot_work_is_refused() {
    let with = |with: &str| format!("steps: {{a: {{signal: {{flow: f, key: k, name: n}}, {with}}}}}");
    refuses(
        "",
        &[
            ("steps: {a: {signal: decision}}", "to wait for one, write `wait: {signal: NAME}`"),
            ("steps: {a: {signal: {flow: f, name: n}}}", "`signal` needs a `key`"),
            ("steps: {a: {signal: {flow: '${run.id}', key: k, name: n}}}", "cannot hold an expression"),
            (&with("hedge: 1s"), "only reads can be hedged"),
            (&with("with: '${env.API_TOKEN}'"), "cannot hold a credential"),
            ("steps: {a: {signal: {flow: f, key: k, name: '${env.API_TOKEN}'}}}", "cannot hold a credential"),
            ("steps: {a: {wait: {signal: 'cb-${env.API_TOKEN}'}, timeout: 1d}}", "cannot hold a credential"),
            (
                "steps: {a: {wait: {signal: '${request.headers.authorization}'}, timeout: 1d}}",
                "cannot hold a credential",
            ),
            (&with("with: '${request.headers}'"), "cannot hold a credential"),
            (&with("with: {by: '${request.headers.authorization}'}"), "cannot hold a credential"),
        ],
    );
}

#[test]
fn check_compares_a_signal_with_the_flow_that_it_is_for() {
    let receiver =
        ("expense.yaml", "steps: {a: {for_each: [1], wait: {signal: 'vote-${item}'}, timeout: 1d}}");
    for (signal, cause) in [
        ("flow: expense, name: vote-1", ""),
        ("flow: elsewhere, name: any", ""),
        ("flow: expense, name: decision", "it waits for `vote-…`"),
        ("flow: expense, name: vote-1, caller: ann", "`expense` has no `caller`"),
        ("flow: flow, name: vote-1", "`flow` waits for no signal"),
    ] {
        let found =
            checked(&[("flow.yaml", &format!("steps: {{a: {{signal: {{key: k, {signal}}}}}}}")), receiver]);
        assert!(found.contains(cause) && found.is_empty() == cause.is_empty(), "{signal}: {found}");
    }
}

#[test]
fn a_stored_signal_is_checked_and_holds_no_credential() {
    let flow = "
steps:
  a: {wait: {signal: decision}, timeout: 1d}
  b: {for_each: [1], wait: {signal: 'vote-${item}'}, timeout: 1d}
  c: {value: '${env.API_TOKEN}'}
";
    let file = StoredFile(loader().env("API_TOKEN", "sk-0123456789").load_text("flow.yaml", flow).unwrap());
    let saved = file.save_signal("vote-7", r#"{"amount": 19.90, "echo": "sk-0123456789"}"#).unwrap();
    assert!(saved.contains("19.90") && !saved.contains("sk-0123456789"), "{saved}");
    assert_eq!(
        file.save_signal("vote", "1").unwrap_err().to_string(),
        "the flow never waits for a signal named `vote`, only for `decision`, `vote-…`"
    );
    assert!(
        file.save_signal("vote-sk-0123456789", "1")
            .unwrap_err()
            .to_string()
            .ends_with("cannot hold a credential")
    );
    assert!(file.save_signal("decision", "{").unwrap_err().to_string().starts_with("the signal is not JSON"));
}

#[tokio::test(start_paused = true)]
async fn a_credential_that_reaches_a_signals_name_through_another_step_fails_the_step() {
    for action in [
        "wait: {signal: 'cb-${steps.token}'}, timeout: 1d",
        "signal: {flow: f, key: k, name: '${steps.token}'}",
    ] {
        let flow = format!("steps: {{token: {{value: '${{env.API_TOKEN}}'}}, a: {{{action}}}}}");
        let file = loader().env("API_TOKEN", "sk-0123456789").load_text("flow.yaml", &flow).unwrap();
        let error = file.run(&serde_json::json!({})).unwrap().await.into_result().unwrap_err().to_string();
        assert!(error.ends_with("cannot hold a credential"), "{error}");
    }
}
