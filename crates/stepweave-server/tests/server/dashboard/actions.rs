//! Each action says what it will do and what came of it, and is offered only if it applies.

use super::*;

async fn post(served: &Served, path: &str, fields: &[(&str, &str)]) -> Answer {
    let body = form_urlencoded::Serializer::new(String::new()).extend_pairs(fields).finish();
    served.admin(&format!("POST {path}")).body(body).ask().await
}

fn field(html: &str, name: &str) -> Vec<String> {
    values_after(html, &format!("name=\"{name}\" value=\""))
}

/// The actions that the run's page has a button for.
async fn offered(served: &Served, id: &str) -> Vec<String> {
    let addresses = values_after(&page(served, &format!("/runs/{id}")).await, "/confirm/");
    let kinds = addresses.iter().map(|address| address.split('?').next().unwrap().to_owned());
    Vec::from_iter(std::collections::BTreeSet::from_iter(kinds))
}

#[tokio::test]
async fn a_cancellation_says_what_it_waits_for_and_is_not_offered_after_a_commit() {
    let site = Site::with(&[PAYMENT]);
    let served = site.start().await;
    let begin_at = async |job| {
        site.backend.hold(job, true);
        let answer = served.request("POST /payments").header("prefer", "respond-async").ask().await;
        site.backend.until_running(job, 1).await;
        answer.json["id"].as_str().unwrap().to_owned()
    };
    let id = begin_at("lock").await;
    assert_eq!(offered(&served, &id).await, ["cancel"]);
    let confirm = page(&served, &format!("/runs/{id}/confirm/cancel")).await;
    assert!(words(&confirm).contains("lock"), "{}", words(&confirm));
    let answer =
        post(&served, &format!("/runs/{id}/cancel"), &[("revision", &field(&confirm, "revision")[0])]).await;
    assert_says(&answer.text, "The run was asked to cancel at");
    until_it_says(&served, &format!("/runs/{id}"), "the cancellation waits for lock to end").await;
    assert!(!words(&page(&served, &format!("/runs/{id}")).await).contains("is being undone"));
    site.backend.hold("lock", false);
    assert_eq!(served.ended(&id).await["status"], "cancelled");

    let id = begin_at("ship").await;
    assert!(offered(&served, &id).await.is_empty());
    let confirm = page(&served, &format!("/runs/{id}/confirm/cancel")).await;
    assert_says(&confirm, "This cannot be done: the run");
    assert!(field(&confirm, "revision").is_empty());
    let refused = post(&served, &format!("/runs/{id}/cancel"), &[]).await;
    assert_eq!(refused.status, 409);
    assert_says(&refused.text, "Nothing was done: the run");
    assert_says(&refused.text, "point of no return");
}

#[tokio::test]
async fn a_stale_page_is_refused_with_the_reason_even_if_the_run_is_stuck_again() {
    let site = Site::with(&[PAYMENT]);
    let served = site.start().await;
    let id = stuck(&site, served.request("POST /payments"), &["ship"]).await;
    assert_eq!(offered(&served, &id).await, ["discard", "retry"]);
    let stale = field(&page(&served, &format!("/runs/{id}/confirm/retry")).await, "revision").remove(0);
    site.backend.fail("ship", true);
    served.admin(&format!("POST /api/stored/{id}/retry")).ask().await;
    assert_eq!(served.ended(&id).await["status"], "stuck");

    let refused = post(&served, &format!("/runs/{id}/retry"), &[("revision", &stale)]).await;
    assert_eq!((refused.status, site.backend.begun("ship")), (409, 2));
    assert_says(&refused.text, "Nothing was done: the run");

    let discarded = post(&served, &format!("/runs/{id}/discard"), &[]).await.text;
    assert_says(&discarded, "The run was discarded at");
    assert_says(&discarded, "payment ○ discarded");
    assert!(offered(&served, &id).await.is_empty());
    assert!(!words(&page(&served, "/flows/payment").await).contains("✕ stuck"));
}

#[tokio::test]
async fn a_value_that_is_refused_comes_back_in_its_form() {
    let site = Site::with(&[PAYMENT]);
    let served = site.start().await;
    let id = stuck(&site, served.request("POST /payments"), &["pay"]).await;
    assert_eq!(offered(&served, &id).await, ["discard", "resolve", "retry"]);
    assert_says(&page(&served, &format!("/runs/{id}/confirm/retry")).await, "It may be applied twice");
    let resolve = async |value| {
        post(
            &served,
            &format!("/runs/{id}/resolve"),
            &[("target", "pay"), ("found", "applied"), ("value", value)],
        )
        .await
    };
    let refused = resolve("{receipt: <7>").await;
    assert_eq!(refused.status, 400);
    assert!(refused.text.contains(">{receipt: &lt;7&gt;</textarea>"));
    assert_says(&resolve("7").await.text, "The write was resolved at");
    assert_eq!(served.ended(&id).await["output"]["paid"], 7);
    assert_eq!(site.backend.begun("pay"), 1);
}

#[tokio::test]
async fn acting_by_filter_takes_only_the_runs_that_were_shown_and_resends_nothing_unasked() {
    let site = Site::with(&[PAYMENT]);
    let served = site.start().await;
    let stuck_at = async |job| stuck(&site, served.request("POST /payments"), &[job]).await;
    let (shown, moved_on, in_doubt) = (stuck_at("ship").await, stuck_at("ship").await, stuck_at("pay").await);
    assert!(values_after(&page(&served, "/runs").await, "href=\"/bulk/").is_empty());
    let buttons = values_after(&page(&served, "/runs?flow=payment").await, "href=\"/bulk/");
    assert_eq!(buttons, ["retry?flow=payment", "discard?flow=payment"]);
    let confirm = page(&served, "/bulk/retry?flow=payment").await;
    assert_says(&confirm, "2 runs: Runs ship again");
    assert_says(&confirm, "1 run would send a write again");

    let later = stuck_at("ship").await;
    served.admin(&format!("POST /api/stored/{moved_on}/discard")).ask().await;
    let done = post(&served, "/bulk/retry", &[("flow", "payment"), ("runs", &field(&confirm, "runs")[0])])
        .await
        .text;
    assert_says(&done, "1 run was retried at");
    assert_says(&done, "It was refused for the others:1 run: the run");
    for (id, status) in [(shown, "succeeded"), (in_doubt, "stuck"), (later, "stuck")] {
        assert_eq!(served.ended(&id).await["status"], status);
    }
}

#[tokio::test]
async fn no_action_is_taken_for_another_sites_page_or_without_the_token() {
    let site = Site::with(&[PAYMENT]);
    let served = Served::start(site.builder().admin_token("back")).await;
    let id = stuck(&site, served.request("POST /payments"), &["ship"]).await;
    let single = ["retry", "cancel", "discard", "signal", "resolve"].map(|kind| format!("/runs/{id}/{kind}"));
    for path in single.into_iter().chain(["retry", "cancel", "discard"].map(|kind| format!("/bulk/{kind}"))) {
        let request = || served.admin(&format!("POST {path}"));
        assert_eq!(request().ask().await.status, 401);
        let forged = request().basic_auth("", Some("back")).header("sec-fetch-site", "cross-site");
        forged.ask().await.is_problem(403, "invalid", "another site");
    }
    assert_eq!(served.ended(&id).await["status"], "stuck");
}
