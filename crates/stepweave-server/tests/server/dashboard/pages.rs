//! Which runs the dashboard keeps, and how it shows users' text and what does not exist.

use axum::http::StatusCode;

use super::*;

#[tokio::test]
async fn plain_runs_do_not_push_out_those_that_went_wrong() {
    let site = Site::with(&[(
        "f.yaml",
        "steps: {main: {call: work, with: a}, extra: {call: work, with: b, optional: true}}\noutput: 1",
    )]);
    let served = site.start().await;
    let run = async || served.request("POST /flows/f").ask().await;
    for job in ["a", "b"] {
        site.backend.fail(job, true);
        run().await;
        site.backend.fail(job, false);
    }
    for _ in 0..98 {
        run().await;
    }
    let kept =
        async |query: &str| served.admin(&format!("GET /api/runs?{query}")).ask().await.json["runs"].take();
    assert!((22..=24).contains(&kept("limit=1000").await.as_array().unwrap().len()));
    for (status, step) in [("failed", "main"), ("degraded", "extra")] {
        let id = kept(&format!("status={status}")).await[0]["run_id"].as_str().unwrap().to_owned();
        assert!(served.admin(&format!("GET /flows/f?runs={status}")).ask().await.text.contains(&id));
        let page = served.admin(&format!("GET /runs/{id}")).ask().await.text;
        assert!(
            page.contains(&format!("<code>{step}</code>")) && page.contains("db.internal:5432 is down"),
            "{page}"
        );
    }
    assert!(served.admin("GET /flows/f").ask().await.text.contains("of 100 runs; 1.0% failed"));
}

#[tokio::test]
async fn markup_in_files_errors_and_addresses_stays_text() {
    let flow =
        "{description: <img a>, input: {x: string}, steps: {a: {fail: {message: '${input.x}'}}}, output: 1}";
    let site = Site::with(&[("f.yaml", flow)]);
    let served = site.start().await;
    let request = served.request("POST /flows/f?x=<img%20b>").header("x-request-id", "<img c>");
    let failed = request.header("idempotency-key", "<img d>").ask().await;
    site.write("g.yaml", "<img e>: 1");
    served.server.reload().await.unwrap_err();
    let run = format!("/runs/{}", failed.json["run_id"].as_str().unwrap());
    let typed = "%22%3E%3Cimg%20f%3E";
    let paths = [
        "/".into(),
        "/flows/f".into(),
        "/runs".into(),
        format!("/flows/{typed}"),
        format!("/runs?q={typed}&flow={typed}&since={typed}"),
        format!("/bulk/retry?key={typed}"),
        format!("{run}/confirm/signal?target={typed}"),
        format!("{run}/confirm/resolve?target={typed}"),
        run,
    ];
    for path in paths {
        let page = served.admin(&format!("GET {path}")).ask().await.text;
        assert!(page.contains("&lt;img") && !page.contains("<img"), "{path}: {page}");
    }
}

#[tokio::test]
async fn markup_in_a_signals_name_stays_text_and_the_signal_can_be_sent() {
    let flow =
        "{input: {x: string}, steps: {a: {wait: {signal: '${input.x}'}, timeout: 1d}}, output: '${steps.a}'}";
    let site = Site::with(&[("f.yaml", flow)]);
    let served = site.start().await;
    let answer = served.request("POST /flows/f?x=%22%3E%3Cimg%20`a`%26b%3D%23%3E").ask().await;
    let id = answer.json["id"].as_str().unwrap();
    let run = format!("/runs/{id}");
    let query = values_after(&page(&served, &run).await, "/confirm/signal?").remove(0);
    let choice = format!("{run}/confirm/signal");
    let mut pages = Vec::new();
    for path in ["/", "/flows/f", "/runs", &run, &choice, &format!("{choice}?{query}")] {
        pages.push(page(&served, path).await);
    }
    pages.push(served.admin(&format!("POST {run}/signal")).body(format!("{query}&value=7")).ask().await.text);
    for page in pages {
        assert!(page.contains("&lt;img") && !page.contains("<img"), "{page}");
    }
    assert_eq!(served.ended(id).await["output"], 7);
}

#[tokio::test]
async fn a_flow_goes_by_its_name_and_is_shown_with_its_description() {
    let site = Site::with(&[("f.yaml", "{name: greet, description: Says hello, output: 1}")]);
    let served = site.start().await;
    assert_eq!(served.request("POST /flows/f").ask().await.status, 404);
    assert_eq!(served.request("POST /flows/greet").ask().await.status, 200);
    assert!(served.admin("GET /flows/greet").ask().await.text.contains("Says hello"));
    let described = served.admin("GET /openapi.json").ask().await.json;
    assert_eq!(described["paths"]["/flows/greet"]["post"]["description"], "Says hello");
}

/// No page shows an input or an output, so an error is where a number can appear.
#[tokio::test]
async fn every_digit_of_a_reply_that_an_error_quotes_is_shown() {
    const IDS: &str = "[9007199254740993,18446744073709551615]";
    let refuse = async || (StatusCode::CONFLICT, [("content-type", "application/json")], IDS);
    let url = serve(axum::Router::new().fallback(refuse)).await;
    let site = Site::with(&[("f.yaml", "steps: {a: {get: '${env.URL}'}}\noutput: 1")]);
    let served = Served::start(site.builder().loader(site.loader().env("URL", url))).await;
    let request = || served.request("POST /flows/f");
    for request in [request(), request().header("idempotency-key", "k")] {
        let id = request.ask().await.json["run_id"].as_str().unwrap().to_owned();
        for path in ["/flows/f".into(), format!("/runs/{id}"), format!("/api/runs/{id}")] {
            let page = served.admin(&format!("GET {path}")).ask().await.text;
            assert!(page.contains(IDS), "{path}: {page}");
        }
    }
}

#[tokio::test]
async fn a_run_that_a_page_has_listed_opens_however_many_follow() {
    let site = Site::with(&[QUICK]);
    let served = site.start().await;
    let run_many = async || {
        for _ in 0..45 {
            served.request("GET /quick").ask().await;
        }
    };
    run_many().await;
    let listed = run_links(&page(&served, "/flows/quick").await);
    run_many().await;
    assert_eq!(listed.len(), 20);
    for link in listed {
        assert!(words(&page(&served, &link).await).contains("quick ✓ succeeded"));
    }
}

#[tokio::test]
async fn what_does_not_exist_is_a_page_for_people_and_a_problem_for_programs() {
    let site = Site::with(&[QUICK]);
    let served = site.start().await;
    let id = "1".repeat(32);
    for (path, status, title) in [
        ("/nowhere".into(), 404, "No such page"),
        ("/flows/".into(), 404, "No such page"),
        ("/flows/gone".into(), 404, "No such flow"),
        ("/flows/%ff".into(), 404, "No such flow"),
        ("/runs/nonsense".into(), 404, "No such run"),
        ("/runs/%ff".into(), 404, "No such run"),
        ("/runs/nonsense/confirm/retry".into(), 404, "No such run"),
        (format!("/runs/{id}"), 404, "No such run"),
        (format!("/runs/{id}/confirm/retry"), 404, "No such run"),
        (format!("/runs/{id}/confirm/explode"), 404, "No such page"),
        (format!("/runs/{id}/retry"), 405, "Nothing was done"),
        ("/runs?status=sad".into(), 400, "`status` must be one of"),
        ("/runs?since=teatime".into(), 400, "`since` is not a time"),
        ("/runs?after=nonsense".into(), 400, "cannot be listed"),
        ("/bulk/cancel".into(), 400, "Choose a filter"),
    ] {
        let answer = served.admin(&format!("GET {path}")).ask().await;
        assert_eq!(
            (answer.status, answer.header("content-type")),
            (status, "text/html; charset=utf-8"),
            "{path}"
        );
        assert!(
            words(&answer.text).contains(title) && answer.text.contains("id=\"search\""),
            "{path}: {}",
            words(&answer.text)
        );
    }
    let json = served.admin("GET /nowhere").header("accept", "application/json");
    for program in [served.admin("GET /api/nowhere"), served.admin("POST /orders"), json] {
        program.ask().await.is_problem(404, "invalid", "no such page");
    }
}
