//! Numbers stay exact on their way into and out of a flow: as input, in requests, in Rust functions and in flow tests.

use serde_json::value::RawValue;
use stepweave::Context;
use stepweave_file::Limits;
use stepweave_file::unstable::serving::Generation;
use stepweave_file::unstable::tooling::{Suite, render};

use crate::backend::{Backend, json};
use crate::{loader, result, run, run_with};

#[tokio::test]
async fn amounts_are_sent_without_an_exponent() {
    let backend = Backend::always(json(200, "{}")).await;
    let flow = "
steps:
  tiny: {call: tiny}
  pay:
    post: ${env.URL}/${19.90 * 3}
    query: {a: '${0.0001 * 0.0001}', b: '${1e21 * 10}', c: 19.90, d: '${steps.tiny}'}
    headers: {x-amount: '${1 / 8000000}'}
    form: {amount: '${0.10 + 0.20}'}
  note: {post: '${env.URL}', after: pay, body: {amount: '${2.50 * 4}', fee: '${1e-7}'}}
";
    let loader = backend.loader().function("tiny", async |_, (): ()| Ok([0.000_000_5, 1e21]));
    run_with(loader, flow, "{}").await.into_result().unwrap();
    let [pay, note] = &backend.requests()[..] else { panic!("{:?}", backend.lines()) };
    let query = "a=0.00000001&b=10000000000000000000000.0&c=19.90&d=0.0000005&d=1000000000000000000000.0";
    assert_eq!(pay.line, format!("POST /59.70?{query}"));
    assert_eq!((pay.header("x-amount"), &*pay.body), (vec!["0.000000125"], "amount=0.30"));
    assert_eq!(note.body, r#"{"amount":10.00,"fee":0.0000001}"#);
}

#[tokio::test]
async fn rust_functions_take_and_give_exact_numbers() {
    let call = async |with: &str| {
        let flow = format!(
            "steps: {{a: {{call: pay, with: '${{{with}}}'}}}}\noutput: ${{steps.a[0] + steps.a[1] * 3}}"
        );
        let pay = async |_: Context, (cents, rate): (u64, f32)| Ok((cents, rate));
        result(&run_with(loader().function("pay", pay), &flow, "{}").await)
    };
    assert_eq!(call("[19.99 * 100, 0.1]").await, "1999.3");
    assert!(call("[5 / 2, 0.1]").await.ends_with("expected u64 (`int(…)` drops a fraction)"));
    let output = run("output: ${[19.99 * 100, 19.90 * 3]}", "{}").await.into_result().unwrap();
    assert_eq!(output.parse::<(i32, f64)>().unwrap(), (1999, 59.7));
    assert_eq!(
        output.parse::<[Box<RawValue>; 2]>().unwrap().map(|raw| raw.to_string()),
        ["1999.00", "59.70"]
    );
}

#[tokio::test]
async fn input_is_checked_by_exact_value() {
    let flow = "input: {n: integer, x: {type: number, default: 0.10}}\noutput: ${[input.n, input.x * 3]}";
    let folder = crate::folder(&[("flow.yaml", flow)]);
    let served =
        Generation::load(&loader(), &[folder.path().join("flow.yaml")], &[]).unwrap().flows.remove(0);
    let answer = async |query: &str, body: &str| match served.input(
        &[],
        query,
        &Default::default(),
        body.as_bytes(),
    ) {
        Ok(input) => result(&served.run(input, Default::default()).await),
        Err(error) => error.to_string(),
    };
    assert_eq!(answer("n=3.00&x=19.90", "").await, "[3,59.70]");
    assert_eq!(answer("", r#"{"n": 9007199254740993.0}"#).await, "[9007199254740993,0.30]");
    assert_eq!(answer("", r#"{"n": 1e2}"#).await, "[100,0.30]");
    for body in [r#"{"n": 1.00000000000000000001}"#, r#"{"n": 1e-999999999}"#] {
        assert_eq!(answer("", body).await, "input `n` must be an integer, but it is a decimal number");
    }
    assert_eq!(answer("", r#"{"n": 1e999999999}"#).await, "input `n` must be an integer of at most 64 bits");
    assert_eq!(answer("n=2.5", "").await, "input `n` must be an integer, but it is `2.5`");
}

#[tokio::test(start_paused = true)]
async fn a_flow_test_expects_an_exact_value_in_any_spelling() {
    let tests = "tests:
  same: {expect: {output: 59.7}}
  near: {expect: {output: 59.700000000000001}}
";
    let folder = crate::folder(&[("flow.yaml", "output: ${19.90 * 3}"), ("flow.test.yaml", tests)]);
    let suite = Suite::read(&folder.path().join("flow.test.yaml"), &Limits::default()).unwrap();
    assert!(suite.run(&suite.cases()[0]).await.is_empty());
    let misses = render(&suite.run(&suite.cases()[1]).await, false);
    assert!(misses.contains("`output` is 59.70, not 59.700000000000001"), "{misses}");
}
