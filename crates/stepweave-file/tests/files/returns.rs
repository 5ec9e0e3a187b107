//! Ending a flow early with `return`.

use stepweave_file::unstable::serving::{CallerResponse, Generation};

use crate::flow_tests::{checked, passes, passes_with, refuses};
use crate::review::check;
use crate::{result, run};

#[tokio::test(start_paused = true)]
async fn an_approval_of_three_days_with_reminders() {
    let flow = r#"
route: POST /expenses
key: ${input.number}
input: {number: string, amount: number}
services: {mail: {url: "${env.MAIL_URL}"}, bank: {url: "${env.BANK_URL}"}}
sequential: true
steps:
  small: {when: "${input.amount < 100}", return: {approved: true}}
  ask: {service: mail, post: /messages, body: {about: "${input.number}"}}
  decision:
    wait: {signal: decision}
    timeout: 3d
    remind: {every: 1d, service: mail, post: /reminders, body: {about: "${input.number}", n: "${iteration}"}}
  refused: {when: "${!steps.decision.approved}", return: {approved: false}}
  pay: {service: bank, post: /payouts, body: {amount: "${input.amount}"}, commit: true}
output: {approved: true}
"#;
    let tests = "
input: {number: E1, amount: 250}
mocks: {ask: {}, remind decision: {}, pay: {}}
tests:
  a small one:
    input: {amount: 20}
    expect: {output: {approved: true}, outcomes: {small: succeeded, ask: skipped, pay: skipped}, elapsed: 0s}
  approved at once:
    signals: {decision: {at: 1s, value: {approved: true}}}
    expect: {output: {approved: true}, calls: {remind decision: 0, pay: {body: {amount: 250}}}, elapsed: 1s}
  refused on the third day:
    signals: {decision: {at: 2d 5h, value: {approved: false}}}
    expect:
      output: {approved: false}
      calls: {pay: 0, remind decision: [{body: {about: E1, n: 0}}, {body: {about: E1, n: 1}}]}
  a reminder fails and one hangs:
    mocks: {remind decision: [{status: 500}, {hang: true}]}
    signals: {decision: {at: 2d 5h, value: {approved: true}}}
    expect: {output: {approved: true}, calls: {remind decision: 2}, elapsed: 2d 5h}
  nobody answers:
    expect: {error: {step: decision, kind: timeout}, calls: {remind decision: 2, pay: 0}, elapsed: 3d}
";
    passes(flow, tests).await;
}

#[tokio::test(start_paused = true)]
async fn a_return_stops_reads_undoes_nothing_and_ends_only_its_own_file() {
    let inner = "
steps:
  lock: {call: lock, undo: {call: unlock}}
  slow: {get: '${env.URL}'}
  each: {for_each: [1, 2], get: '${env.URL}'}
  nap: {wait: 1h}
  done: {after: lock, return: '${steps.lock}'}
";
    let flow = "{steps: {a: {flow: inner.yaml}, b: {call: last, after: a}}, output: '${steps.a}'}";
    let tests = "
mocks: {a/lock: {reply: 7, delay: 1s}, undo a/lock: {}, a/slow: {hang: true}, a/each: {hang: true}, b: {}}
tests:
  it goes on:
    expect:
      status: succeeded
      output: 7
      outcomes: {a/slow: skipped, a/each: skipped, a/nap: skipped}
      calls: {undo a/lock: 0, b: 1}
      elapsed: 1s
  the outer flow can still undo it:
    mocks: {b: {error: no}}
    expect: {status: failed, calls: {undo a/lock: 1}}
";
    passes_with(&[("flow.yaml", flow), ("inner.yaml", inner)], tests).await;
}

#[tokio::test]
async fn the_response_applies_to_a_return_without_the_headers_that_need_a_skipped_step() {
    let flow = r#"
input: {name: string}
sequential: true
response: {status: 201, headers: {content-type: text/html, location: "/orders/${steps.create.id}"}}
steps:
  known: {when: "${input.name != 'new'}", return: "<p>${input.name}</p>"}
  create: {value: {id: 7}}
output: <p>made</p>
"#;
    for (name, page, location) in
        [("new", "<p>made</p>", Some("/orders/7")), ("<b>", "<p>&lt;b&gt;</p>", None)]
    {
        let output = run(flow, &format!(r#"{{"name": "{name}"}}"#)).await.into_result().unwrap();
        let response = CallerResponse::from_output(&output).unwrap();
        assert_eq!(output.parse::<String>().unwrap(), page);
        assert_eq!(response.status, 201);
        assert_eq!(response.headers.get("location").map(|value| value.to_str().unwrap()), location);
    }
}

#[tokio::test]
async fn a_return_that_cannot_be_worked_out_fails_the_run() {
    let error = result(&run("steps: {a: {value: {}}, b: {return: '${steps.a.id}'}}", "{}").await);
    assert!(error.contains("the `return` of `b` failed"), "{error}");
}

#[test]
fn a_served_file_has_the_keys_of_all_its_outputs() {
    let early = "steps: {r: {when: '${run.id == \"\"}', return: {paid: false, why: small}}}";
    let keys = |flow: &str| {
        let folder = crate::folder(&[("flow.yaml", flow)]);
        let generation = Generation::load(&crate::loader(), &[folder.path().join("flow.yaml")], &[]).ok()?;
        let file = &generation.flows[0];
        Some(format!("{:?} {:?}", file.outputs, file.optional_outputs))
    };
    assert_eq!(
        keys(&format!("{early}\noutput: {{paid: true, id: 7}}")).unwrap(),
        r#"Some(["paid"]) ["id", "why"]"#
    );
    assert_eq!(keys(&format!("{early}\noutput: ${{run.id}}")).unwrap(), "None []");
    assert_eq!(keys("steps: {r: {return: {paid: true}}}").unwrap(), r#"Some(["paid"]) []"#);
    assert_eq!(keys(early), None);
}

#[test]
fn a_return_that_cannot_work_is_refused() {
    let beside = "is neither before nor after the `return` of `r`";
    refuses(
        "steps: {a: {put: 'http://a.test'}}",
        &[
            ("steps: {r: {return: 1}, a: {post: 'http://a.test'}}", "give `a` an `after: [r]`"),
            ("steps: {a: {flow: inner.yaml}, r: {return: 1}}", "give `r` an `after: [a]`"),
            ("steps: {r: {return: 1}, a: {call: echo}}", "say `read_only: true`"),
            ("steps: {r: {return: 1}, a: {value: 1, undo: {call: echo}}}", beside),
            ("steps: {r: {return: 1}, a: {signal: {flow: f, key: k, name: n}}}", beside),
            ("steps: {r: {return: 1, for_each: [1]}}", "`for_each` does not go with `return`"),
            ("steps: {r: {return: 1, optional: true}}", "`optional` does not go with `return`"),
            ("steps: {a: {value: 1, undo: {return: 1}}}", "an undo cannot return"),
            ("{steps: {a: {value: 1}}, on_failure: {r: {return: 1}}}", "an on_failure step cannot return"),
        ],
    );
}

#[test]
fn check_knows_what_a_return_rules_out() {
    let flow = |steps: &str| format!("steps: {{a: {{GET, optional: true}}, {steps}}}");
    let none = "r: {when: '${steps.a == null}', return: 0}";
    check(&[
        (&flow(&format!("{none}, b: {{after: r, value: '${{steps.a.id}}'}}")), &[]),
        (&format!("{}\noutput: ${{steps.a.id}}", flow(none)), &[]),
        (&flow(&format!("{none}, b: {{value: '${{steps.a.id}}'}}")), &["unguarded-read"]),
        (&flow("r: {return: '${steps.a.id}'}"), &["unguarded-read"]),
        (&flow("no: {when: '${steps.a == null}', fail: no}, r: {return: 1}"), &["unordered-return"]),
        (&flow("r: {return: 1}, b: {after: r, value: 1}"), &["unreachable"]),
        ("{route: PUT /a, steps: {r: {return: 1}}}", &[]),
        ("{route: PUT /a, steps: {r: {when: '${run.id == \"\"}', return: 1}}}", &["no-output"]),
    ]);
    let inner = (
        "inner.yaml",
        "{steps: {r: {when: '${run.id == \"\"}', return: {paid: false}}}, output: {paid: true, id: 7}}",
    );
    let outer = |output| {
        checked(&[
            ("flow.yaml", &format!("steps: {{a: {{flow: inner.yaml}}}}\noutput: '${{{output}}}'")),
            inner,
        ])
    };
    assert!(outer("steps.a.id").contains("`a` has no `id` when its step `r` returns"));
    assert_eq!(outer("steps.a.paid ? steps.a.id : 0"), "");
}
