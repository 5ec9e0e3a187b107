//! The figures of flows, steps and queues are true.

use super::*;

#[tokio::test]
async fn a_flows_page_answers_the_five_questions() {
    let flow = "steps: {quick: {value: 1}, coupons: {call: work, with: hung, timeout: 300ms, optional: true}}\noutput: 1";
    let site = Site::with(&[("f.yaml", flow)]);
    let served = site.start().await;
    site.backend.hold("hung", true);
    served.request("POST /flows/f").ask().await;
    let page = served.admin("GET /flows/f").ask().await.text;
    let answers =
        page.split(r#"<p class="answer"><bdi>"#).skip(1).map(|rest| rest.split('<').next().unwrap());
    assert_eq!(Vec::from_iter(answers), ["coupons", "coupons", "100%", "no", "none"]);
}

#[tokio::test]
async fn a_backlog_that_grows_is_a_queue_that_builds_up() {
    let site = Site::with(&[ORDER]);
    let served = Served::start(site.builder_with(site.store().in_flight(1))).await;
    site.backend.hold("create", true);
    let mut page_now = String::new();
    eventually(async || {
        served.order_in_background().await;
        page_now = words(&page(&served, "/flows/order").await);
        tokio::time::sleep(std::time::Duration::from_millis(100)).await;
        page_now.contains("Queue building up yes")
    })
    .await;
    assert!(page_now.contains("in the backlog, up "), "{page_now}");
    assert_says(&page(&served, "/").await, "Backlogs");
}

#[tokio::test]
async fn a_long_backlog_does_not_hide_another_flows_short_one() {
    let site = Site::with(&[ORDER, PAYMENT]);
    let served = Served::start(site.builder_with(site.store().in_flight(1))).await;
    ["lock", "create"].into_iter().for_each(|job| site.backend.hold(job, true));
    for _ in 0..4 {
        served.request("POST /payments").header("prefer", "respond-async").ask().await;
    }
    futures_util::future::join_all((0..61).map(|_| served.order_in_background())).await;
    until_it_says(&served, "/", "order 60 At most").await;
    until_it_says(&served, "/", "payment 3 At most").await;
}

#[tokio::test]
async fn an_attempt_that_timed_out_names_its_step_although_the_next_succeeded() {
    let flow = "steps: {slow: {call: work, with: a, retry: {attempts: unlimited, attempt_timeout: 20ms, backoff: 1ms}}}\noutput: 1";
    let site = Site::with(&[("f.yaml", flow)]);
    let served = site.start().await;
    site.backend.hold("a", true);
    let run = served.request("POST /flows/f").begin();
    eventually(async || site.backend.begun("a") > 1).await;
    site.backend.hold("a", false);
    assert_eq!(run.await.unwrap().status, 200);
    assert_says(&page(&served, "/flows/f").await, "Times out most slow in 1 of 1 call");
    assert_says(&page(&served, "/").await, "slow 100%");
}

#[tokio::test]
async fn a_steps_share_is_of_all_runs_and_one_that_was_cancelled_has_no_tick() {
    let flow = "
input: {bad: boolean}
steps:
  gate: {call: work, with: gate}
  refuse: {after: [gate], when: '${input.bad}', fail: {message: no}}
  slow: {when: '${input.bad}', call: work, with: hung}
output: 1
";
    let site = Site::with(&[("f.yaml", flow)]);
    let served = site.start().await;
    site.backend.hold("hung", true);
    for bad in [true, false, false, false] {
        served.request(&format!("POST /flows/f?bad={bad}")).ask().await;
    }
    let html = page(&served, "/flows/f").await;
    assert_says(&html, "refuse✕ 25% failed");
    assert_says(&html, "slow○ 25% cancelled");
    assert_says(&html, "gate✓ 95% within");
    assert!(!words(&html).contains("100% failed"));
}

#[tokio::test]
async fn a_retried_run_counts_once_under_its_last_status_and_its_wait_is_no_latency() {
    let site = Site::with(&[PAYMENT]);
    let served = site.start().await;
    let id = stuck(&site, served.request("POST /payments"), &["ship"]).await;
    let flow_row = async || {
        let overview = words(&page(&served, "/").await);
        let cells = overview.split_once("POST /payments ").unwrap().1.split(' ');
        // The runs, the requests in flight, and the median and the 95th percentile with their units.
        Vec::from_iter(cells.take(6).map(String::from))
    };
    eventually(async || flow_row().await[..2] == ["1", "–"]).await;
    let before = flow_row().await;
    assert_says(&page(&served, "/flows/payment").await, "of 1 run; 100% failed");

    served.admin(&format!("POST /api/stored/{id}/retry")).ask().await;
    assert_eq!(served.ended(&id).await["status"], "succeeded");
    assert_eq!(flow_row().await, before);
    let flow = page(&served, "/flows/payment").await;
    assert_says(&flow, "of 1 run; 0% failed");
    assert_eq!(run_links(&flow).len(), 1);
    let run = page(&served, &format!("/runs/{id}")).await;
    for expected in ["over 2 tries", "try 1", "db.internal:5432 is down", "try 2", "the run was retried"] {
        assert_says(&run, expected);
    }
}

#[tokio::test]
async fn a_waiting_run_that_is_due_and_gets_no_slot_is_late() {
    let flow = "
deadline: 1h
input: {waits: boolean}
steps:
  go: {when: '${input.waits}', wait: {signal: go}, timeout: 1d}
  work: {after: [go], call: work, with: a}
output: 1
";
    let site = Site::with(&[("f.yaml", flow)]);
    let served = Served::start(site.builder_with(site.store().in_flight(1))).await;
    let id = served.request("POST /flows/f?waits=true").ask().await.json["id"].as_str().unwrap().to_owned();
    assert_says(&page(&served, "/").await, "Late timers 0 Running 0 Queued 0 Waiting 1");
    site.backend.hold("a", true);
    let _takes_the_slot = served.request("POST /flows/f?waits=false").begin();
    site.backend.until_running("a", 1).await;
    served.admin(&format!("POST /api/stored/{id}/signal?name=go")).body("1").ask().await;
    until_it_says(&served, "/", "Late timers 1 ").await;
    assert_says(&page(&served, "/").await, "it was due");
    assert_eq!(run_links(&page(&served, "/runs?due_by=2s").await), [format!("/runs/{id}")]);
}

#[tokio::test]
async fn a_request_that_finds_the_backlog_full_is_turned_away() {
    let site = Site::with(&[ORDER]);
    let served = Served::start(site.builder_with(site.store().in_flight(1).backlog(1))).await;
    site.backend.hold("create", true);
    served.order_in_background().await;
    site.backend.until_running("create", 1).await;
    served.order_in_background().await;
    for request in [served.order(), served.order().header("prefer", "respond-async")] {
        assert_eq!(request.ask().await.status, 503);
    }
    let overview = page(&served, "/").await;
    assert!(
        overview.contains(r#"data-label="Turned away"><span class="colored bad">2<"#),
        "{}",
        words(&overview)
    );
}
