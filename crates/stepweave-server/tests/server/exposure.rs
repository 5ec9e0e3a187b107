//! What a caller can reach and read that a file's author did not mean to offer.

use serde_json::json;

use crate::support::*;

const LOGIN: (&str, &str) = ("_login.yaml", "steps: {token: {value: s3cret}, user: {value: ann}}");
const REFUND: (&str, &str) =
    ("refund.yaml", "{route: POST /admin/refund, steps: {a: {call: work, with: refund}}, output: 1}");

async fn status_of(served: &Served, line: &str) -> u16 {
    let request = format!("{line} HTTP/1.1\r\nhost: a\r\nconnection: close\r\n\r\n");
    raw(served.server.address(), &request).await[9..12].parse().unwrap()
}

#[tokio::test]
async fn a_file_with_no_output_is_refused_at_start_and_at_reload_with_what_to_add() {
    for head in ["route: GET /me", "background: true", "response: {status: 204}"] {
        let text = format!("{head}\n{}", LOGIN.1);
        let error = Site::with(&[("me.yaml", &text)]).builder().start().await.unwrap_err().to_string();
        assert!(
            error.contains("me.yaml") && error.contains(r#"`output: {user: "${steps.user}"}`"#),
            "{error}"
        );
    }
    let site = Site::with(&[("me.yaml", &format!("{}\noutput: ${{steps.user}}", LOGIN.1))]);
    let served = site.start().await;
    site.write("me.yaml", LOGIN.1);
    assert!(served.server.reload().await.unwrap_err().to_string().contains("must have an `output`"));
    assert_eq!(served.request("POST /flows/me").ask().await.json, "ann");

    site.write("me.yaml", &format!("{}\noutput: null", LOGIN.1));
    served.server.reload().await.unwrap();
    assert_eq!(served.request("POST /flows/me").ask().await.text, "null");
}

#[tokio::test]
async fn a_nested_file_with_no_output_may_be_read_only_by_its_steps_names() {
    let steps = "
steps:
  one: {flow: _login.yaml}
  each: {for_each: [1], flow: _login.yaml}
  deep: {flow: _middle.yaml}
  relay: {flow: _relay.yaml}";
    let site = |output: &str, relayed: &str| {
        Site::with(&[
            LOGIN,
            ("_middle.yaml", "steps: {login: {flow: _login.yaml}}"),
            ("_relay.yaml", &format!("steps: {{login: {{flow: _login.yaml}}}}\noutput: ${{{relayed}}}")),
            ("f.yaml", &format!("{steps}\noutput: ${{{output}}}")),
        ])
    };
    for (output, relayed) in [
        ("steps.one", "1"),
        ("steps.each", "1"),
        ("steps.each[0]", "1"),
        ("steps.deep.login", "1"),
        ("steps.one[request.headers.which]", "1"),
        ("steps.relay", "steps.login"),
    ] {
        let error = site(output, relayed).builder().start().await.unwrap_err().to_string();
        assert!(error.contains("_login.yaml, which has no `output`"), "{output}: {error}");
    }
    let site =
        site("[steps.one.user, steps.each[0].user, steps.deep.login.user, steps.relay]", "steps.login.user");
    assert_eq!(
        site.start().await.request("POST /flows/f").ask().await.json,
        json!(["ann", "ann", "ann", "ann"])
    );
}

#[tokio::test]
async fn a_file_with_a_route_is_run_by_that_route_alone_in_one_spelling() {
    let site =
        Site::with(&[REFUND, ("any.yaml", "{route: 'POST /admin/{x}', input: {x: string}, output: 2}")]);
    let served = site.start().await;
    for line in [
        "POST /flows/refund",
        "POST /admin/%72efund",
        "POST /%61dmin/refund",
        "POST /admin%2Frefund",
        "POST //admin/refund",
        "POST /admin//refund",
        "POST /admin/refund/",
        "POST /admin/./refund",
        "POST /open/../admin/refund",
        "POST /ADMIN/refund",
    ] {
        assert_eq!(status_of(&served, line).await, 404, "{line}");
    }
    assert_eq!(site.backend.begun("refund"), 0);
    assert_eq!((status_of(&served, "POST /admin/refund").await, site.backend.begun("refund")), (200, 1));
    let paths = served.admin("GET /openapi.json").ask().await.json["paths"].take();
    assert_eq!(
        Vec::from_iter(paths.as_object().unwrap().keys()),
        ["/admin/refund", "/admin/{x}", "/runs/{id}"]
    );
}

#[tokio::test]
async fn a_word_that_has_to_be_escaped_is_found() {
    let site = Site::with(&[("a.yaml", "{route: 'GET /库:all', output: 1}"), ("b c.yaml", "output: 2")]);
    let served = site.start().await;
    for (line, status) in [
        ("GET /%E5%BA%93:all", 200),
        ("GET /%e5%ba%93:all", 200),
        ("GET /%E5%BA%93%3Aall", 404),
        ("POST /flows/b%20c", 200),
    ] {
        assert_eq!(status_of(&served, line).await, status, "{line}");
    }
}

#[tokio::test]
async fn head_does_not_run_a_flow_that_can_write() {
    let site = Site::with(&[("f.yaml", &REFUND.1.replace("POST", "GET"))]);
    let served = site.start().await;
    let refused = served.request("HEAD /admin/refund").ask().await;
    assert_eq!((refused.status, refused.header("allow"), site.backend.begun("refund")), (405, "GET", 0));
}

#[tokio::test]
async fn a_file_that_another_runs_is_served_only_if_it_has_a_route() {
    let site = Site::with(&[
        ("shop/order.yaml", "{steps: {a: {flow: ../_middle.yaml}, b: {flow: ../price.yaml}}, output: 1}"),
        ("_middle.yaml", "steps: {a: {flow: parts/charge.yaml}}"),
        ("parts/charge.yaml", "steps: {a: {call: work, with: charge}}"),
        ("price.yaml", "{route: GET /price, output: 5}"),
    ]);
    let served = site.start().await;
    for (line, status) in [("POST /flows/charge", 404), ("POST /flows/order", 200), ("GET /price", 200)] {
        assert_eq!(served.request(line).ask().await.status, status, "{line}");
    }
    assert_eq!(site.backend.begun("charge"), 1);
}

#[tokio::test]
async fn a_file_that_only_an_unused_login_runs_is_not_served() {
    const TOKEN: &str = "output: s3cret";
    let login = |part: &str| {
        format!("steps: {{a: {{flow: {part}}}}}\noutput: {{headers: {{x-token: '${{steps.a}}'}}}}")
    };
    let idle = "services: {erp: {url: 'http://erp.test', auth: {flow: .login.yaml}}}\noutput: 1";
    let unset = login("token.yaml") + "\nservices: {erp: {url: '${env.NOT_SET}'}}";
    for files in [
        [("_login.yaml", &*login("token.yaml")), ("page.yaml", "output: 1")],
        [("_login.yaml", &unset), ("page.yaml", "output: 1")],
        [
            ("_login.yaml", &login("_middle.yaml")),
            ("_middle.yaml", "{steps: {a: {flow: token.yaml}}, output: '${steps.a}'}"),
        ],
        [(".login.yaml", &login("token.yaml")), ("idle.yaml", idle)],
    ] {
        let site = Site::with(&[files[0], files[1], ("token.yaml", TOKEN)]);
        let error = site.builder().start().await.unwrap_err().to_string();
        assert!(
            error.contains("token.yaml logs in to a service") && error.contains("put `_` before"),
            "{error}"
        );
    }

    // Other files that are not served change nothing, even if they are broken.
    let batch = "{steps: {a: {flow: token.yaml}}, output: '${steps.a}'}";
    let site = Site::with(&[("_batch.yaml", batch), ("_draft.yaml", "steps: ["), ("token.yaml", TOKEN)]);
    let served = site.start().await;
    assert_eq!(served.request("POST /flows/token").ask().await.json, "s3cret");
    site.write("_login.yaml", &login("token.yaml"));
    assert!(served.server.reload().await.unwrap_err().to_string().contains("token.yaml logs in"));
}
