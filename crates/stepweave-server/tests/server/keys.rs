//! Keys as requests give them. The store's own tests have the rules for comparing requests.

use serde_json::json;

use crate::support::*;

const PAY: &str = "
route: POST /pay
input: {number: {type: string, optional: true}, amount: {type: number, default: 1}}
steps: {pay: {call: work, with: pay}}
output: ${steps.pay}
";

#[tokio::test]
async fn a_key_is_the_same_in_quotes_and_without() {
    let site = Site::with(&[("pay.yaml", PAY)]);
    let served = site.start().await;
    let pay = async |keys: &[&str]| {
        keys.iter()
            .fold(served.request("POST /pay"), |request, key| request.header("idempotency-key", *key))
            .ask()
            .await
    };
    for keys in [&[r#""k1""#][..], &["k1"], &["k1", r#""k1""#]] {
        assert_eq!(pay(keys).await.json, 1, "{keys:?}");
    }
    for key in [r#""a\"b\\""#, r#"a"b\"#] {
        assert_eq!(pay(&[key]).await.json, 2, "{key}");
    }
    for keys in [&["k1", "k2"][..], &[r#""k1", "k2""#], &[r#""k1"#], &[r#""""#], &[""]] {
        assert_eq!(pay(keys).await.status, 400, "{keys:?}");
    }
    assert_eq!(site.backend.begun("pay"), 2);
}

#[tokio::test]
async fn a_file_with_a_key_is_stored_and_its_openapi_asks_for_no_header() {
    let head = "key: ${input.number}\ncaller: ${request.headers['X-User']}";
    let site = Site::with(&[("pay.yaml", &format!("{head}{PAY}"))]);
    let served = site.start().await;
    let pay = |query: &str| served.request(&format!("POST /pay?{query}")).header("x-user", "ann");
    assert_eq!(pay("number=7").ask().await.json, 1);
    assert_eq!(pay("number=7").header("idempotency-key", "other").ask().await.json, 1);
    pay("number=7&amount=2").ask().await.is_problem(422, "invalid", "another input");
    pay("").ask().await.is_problem(400, "invalid", "`key` has no value");
    served.request("POST /pay?number=7").ask().await.is_problem(400, "invalid", "`caller` has no value");
    assert_eq!(served.admin("GET /api/stored").ask().await.json["runs"][0]["key"], "7");
    assert_eq!(site.backend.begun("pay"), 1);

    let described = served.admin("GET /openapi.json").ask().await.json;
    let parameters = described["paths"]["/pay"]["post"]["parameters"].as_array().unwrap();
    assert_eq!((parameters.len(), &parameters[1]["name"]), (2, &json!("x-user")));
}

#[tokio::test]
async fn a_key_or_a_caller_that_could_not_work_is_refused_at_load() {
    for (head, words) in [
        ("key: input.number", "text with an expression"),
        ("key: ${1}", "text with an expression"),
        ("caller:", "text with an expression"),
        ("key: ${steps.pay}", "worked out before the run"),
        ("caller: ${run.id}", "worked out before the run"),
        ("key: ${input.numbr}", "did you mean `number`"),
        ("key: ${request.headers.Authorization}", "cannot hold a credential"),
        ("key: ${env.STEPWEAVE_TEST_UNSET}", "is not set"),
    ] {
        let site = Site::with(&[("pay.yaml", &format!("{head}{PAY}"))]);
        let error = site.builder().start().await.unwrap_err().to_string();
        assert!(error.contains(words), "{head}: {error}");
    }
}

/// The flow of `saved/keys-v1.db`, in which version 1 has answered each of [`V1_REQUESTS`] with its `number`.
const V1_FLOW: &str = "
route: POST /pay
forward_headers: [authorization, baggage]
input: {number: string, amount: number, fee: {type: number, default: 0.50}}
steps: {note: {value: \"${request.headers[?'x-note'].orValue('')}\"}}
output: ${input.number}
";

type Headers = &'static [(&'static str, &'static str)];

/// Each has a `number`, an `Idempotency-Key` and other headers.
const V1_REQUESTS: [(&str, &str, Headers); 5] = [
    ("plain", "k1", &[]),
    ("quoted", r#""k1""#, &[]),
    ("ann", "k2", &[("authorization", "Bearer ann"), ("baggage", "a=1"), ("x-note", "hi")]),
    ("bob", "k2", &[("authorization", "Bearer bob")]),
    ("cat", r#""k3""#, &[("authorization", "Bearer cat")]),
];

#[tokio::test]
async fn a_request_that_version_1_answered_never_runs_again_whatever_the_file_has_gained() {
    for head in ["", "caller: ${request.headers['x-user']}", "key: ${input.number}"] {
        let text = format!("{head}{}", V1_FLOW.replace("output: ${input.number}", "output: again"));
        let site = Site::with(&[("pay.yaml", &text)]);
        std::fs::write(site.store_path(), include_bytes!("saved/keys-v1.db")).unwrap();
        let served = Served::start(site.builder_with(site.store().retention(std::time::Duration::MAX))).await;
        let pay = async |number: &str, key: &str, headers: &[(&str, &str)]| {
            let request =
                served.request("POST /pay?amount=19.90").body(json!({"number": number}).to_string());
            let request = request.header("idempotency-key", key).header("x-user", number);
            headers.iter().fold(request, |request, (name, value)| request.header(*name, *value)).ask().await
        };
        for (number, key, headers) in V1_REQUESTS {
            assert_eq!(pay(number, key, headers).await.json, number, "{head}");
        }
        assert_eq!(pay("cat", "k3", &[("authorization", "Bearer cat")]).await.json, "cat");
        let refreshed = pay("cat", "k3", &[("authorization", "Bearer cat-2")]).await;
        refreshed.is_problem(422, "invalid", "no `caller` to say whose it is");
        assert_eq!(pay("dan", "k4", &[]).await.json, "again");
        if head.starts_with("caller") {
            assert_eq!(pay("eve", "k2", &[("authorization", "Bearer eve")]).await.json, "again");
        }
    }
}

#[tokio::test]
async fn a_heavy_key_of_a_large_request_finds_its_run_and_its_large_answer() {
    let flow = "
route: POST /big
key: ${input.id + string(range(40000).size())}
input: {id: string, text: string}
steps: {a: {call: work, with: a}}
output: ${input.text}";
    let site = Site::with(&[("big.yaml", flow)]);
    let served = site.start().await;
    let text = "x".repeat(300_000);
    for _ in 0..2 {
        let body = serde_json::json!({"id": "k", "text": text}).to_string();
        let answer = served.request("POST /big").body(body).ask().await;
        assert!(answer.status == 200 && answer.json == text, "{}", answer.status);
    }
    assert_eq!(site.backend.begun("a"), 1);
}
