use stepweave_file::Limits;

use crate::backend::*;
use crate::{folder, loader, result, run_with};

fn refusal(limits: Limits, flow: &str) -> String {
    let folder = folder(&[("flow.yaml", flow)]);
    loader().limits(limits).load(folder.path().join("flow.yaml")).unwrap_err().to_string()
}

#[test]
fn a_file_past_a_limit_is_refused_by_that_limits_name() {
    let laughs: String =
        (1..40).map(|level| format!("x-{level}: &l{level} [*l{0}, *l{0}]\n", level - 1)).collect();
    let usual = Limits::default();
    for (error, reason) in [
        (
            refusal(usual.file_size(1024), &format!("output: {}", "a".repeat(1024))),
            "larger than the file-size limit of 1 KiB",
        ),
        (
            refusal(usual, &format!("x-0: &l0 lol\n{laughs}output: *l39")),
            "aliases expand past the file-size limit of 4 MiB",
        ),
        (refusal(usual, "output: &a [*a]"), "inside its own anchor"),
        (
            refusal(usual, &format!("output: {}{}", "[".repeat(200), "]".repeat(200))),
            "nest more than 128 deep",
        ),
        (
            refusal(usual.steps(2), "steps: {a: {value: 1}, b: {value: 1}, c: {value: 1}}"),
            "more than the limit of 2 steps",
        ),
    ] {
        assert!(error.contains(reason), "{error}");
    }
}

#[test]
fn files_that_nest_too_deep_or_double_at_each_level_are_refused() {
    for (depth, steps, reason) in
        [(40, &["a"][..], "nest more than 32 deep"), (25, &["a", "b"], "more than 200000 steps")]
    {
        let folder = folder(&[(&format!("{depth}.yaml"), "output: 1")]);
        for level in 0..depth {
            let steps: String =
                steps.iter().map(|name| format!("\n  {name}: {{flow: {}.yaml}}", level + 1)).collect();
            std::fs::write(folder.path().join(format!("{level}.yaml")), format!("steps:{steps}")).unwrap();
        }
        let error = loader().load(folder.path().join("0.yaml")).unwrap_err().to_string();
        assert!(error.contains(reason), "{error}");
    }
}

#[tokio::test]
async fn a_reply_is_limited_after_decompression() {
    let body = format!("\"{}\"", "a".repeat(1 << 20));
    for reply in [json(200, &body), crate::replies::gzipped(body.as_bytes())] {
        let backend = Backend::always(reply).await;
        let flow = "steps: {a: {get: '${env.URL}'}}\noutput: ${size(steps.a)}";
        assert_eq!(backend.result(flow, "{}").await, "1048576");
        let error = result(
            &run_with(backend.loader().limits(Limits::default().reply_size(1 << 20)), flow, "{}").await,
        );
        assert!(error.ends_with("is larger than the reply-size limit of 1 MiB"), "{error}");
    }
}

#[tokio::test]
async fn a_run_past_a_limit_fails_by_that_limits_name() {
    let limits = Limits::default().items(3).value_size(1 << 16);
    let doubling: String = (1..40)
        .map(|n| format!("\n  s{n}: {{value: ['${{steps.s{0}}}', '${{steps.s{0}}}']}}", n - 1))
        .collect();
    for (flow, reason) in [
        (
            "steps: {a: {for_each: [1, 2, 3, 4], value: 1}}",
            "`for_each` has 4 items, more than the limit of 3",
        ),
        ("steps: {a: {value: 1, repeat: {while: true, max: 4000000000}}}", "value-size limit of 64 KiB"),
        ("steps: {a: {value: ['${previous}'], repeat: {while: true}}}", "limit of 64 KiB"),
        (&format!("steps:\n  s0: {{value: 1}}{doubling}"), "value-size limit of 64 KiB"),
    ] {
        let error = result(&run_with(loader().limits(limits), flow, "{}").await);
        assert!(error.contains(reason), "{error}");
    }
}
