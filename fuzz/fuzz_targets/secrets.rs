//! Three lines: a `traceparent`, a value of `env`, and an error around a secret. The report must not have it.

#![no_main]

use stepweave::{RunOptions, StepError};
use stepweave_file::{Json, Loader};
use stepweave_fuzz::block_on;

const SECRET: &str = "0pen-Sesame";
const FILE: &str = "steps: {echo: {call: echo, with: ['${env.SECRET}', '${env.OTHER}']}}";

libfuzzer_sys::fuzz_target!(|text: &str| {
    let [traceparent, other, around] = text.splitn(3, '\n').collect::<Vec<_>>()[..] else { return };
    let (before, after) = around.split_at(around.floor_char_boundary(around.len() / 2));
    let echoed = [before, SECRET, after].concat();
    let echo = async move |cx: stepweave::Context, _: Json| {
        assert_eq!(cx.traceparent().len(), 55);
        Err::<(), _>(StepError::from(echoed))
    };
    let mut loader = Loader::new().env("SECRET", SECRET).env("OTHER", other).function("echo", echo);
    let flow = loader.load_text("flow.yaml", FILE).unwrap();
    let run = block_on(flow.run_with(&(), RunOptions::new().traceparent(traceparent)).unwrap());
    // The origin of a URL in `env` is no secret.
    let is_public = other.to_lowercase().contains(&SECRET.to_lowercase());
    assert!(is_public || !serde_json::to_string(run.report()).unwrap().contains(SECRET));
});
