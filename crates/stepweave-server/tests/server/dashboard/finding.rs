//! The search box, and the page of all stored runs.

use super::*;

async fn search(served: &Served, text: &str) -> String {
    let answer = served.admin(&format!("GET /search?q={text}")).ask().await;
    assert_eq!(answer.status, 303);
    answer.header("location").into()
}

#[tokio::test]
async fn one_match_opens_its_run_and_any_other_number_is_listed() {
    let site = Site::with(&[ORDER, QUICK]);
    let served = site.start().await;
    let order = |key: &str| served.order().header("idempotency-key", key).header("x-request-id", "twice");
    order("order 12345").ask().await;
    order("another").ask().await;
    served.request("GET /quick").header("x-request-id", "not-stored").ask().await;

    let run = search(&served, "+order+12345+").await;
    assert_says(&page(&served, &run).await, "Key order 12345");
    let digits = &run["/runs/".len()..][..8];
    assert_eq!(search(&served, &digits.to_uppercase()).await, run);
    assert_eq!(served.admin(&format!("GET /runs/{digits}")).ask().await.header("location"), run);
    assert_says(&page(&served, &search(&served, "not-stored").await).await, "quick ✓ succeeded");

    assert_eq!(search(&served, "twice").await, "/runs?q=twice");
    assert_eq!(run_links(&page(&served, "/runs?q=twice").await).len(), 2);
    assert_says(&page(&served, &search(&served, "a%26b").await).await, "No stored run matches");
    assert_eq!(search(&served, "").await, "/runs");
}

#[tokio::test]
async fn paging_keeps_the_filters_and_shows_each_run_once() {
    let site = Site::with(&[ORDER, PAYMENT]);
    let served = site.start().await;
    futures_util::future::join_all((0..53).map(|_| served.order().ask())).await;
    served.request("POST /payments").ask().await;

    let first = page(&served, "/runs?q=&flow=order&status=succeeded&since=1h&until=").await;
    assert_says(&first, "53 runs");
    let second = page(&served, &values_after(&first, "id=\"older\" href=\"")[0]).await;
    let links = [run_links(&first), run_links(&second)];
    assert_eq!(
        (links[0].len(), std::collections::HashSet::<String>::from_iter(links.concat()).len()),
        (50, 53)
    );
    assert!(!second.contains("id=\"older\"") && second.contains("id=\"newest\""));
    for (filter, count) in [
        ("", "54 runs"),
        ("flow=payment", "Clear 1 run "),
        ("status=failed", "0 runs"),
        ("until=1h", "0 runs"),
    ] {
        assert_says(&page(&served, &format!("/runs?{filter}")).await, count);
    }
}

#[tokio::test]
async fn a_queued_run_has_not_started_and_all_pages_of_a_filter_can_be_cancelled() {
    let site = Site::with(&[ORDER]);
    let served = Served::start(site.builder_with(site.store().in_flight(1))).await;
    site.backend.hold("create", true);
    futures_util::future::join_all((0..52).map(|_| served.order_in_background())).await;
    site.backend.until_running("create", 1).await;
    for filter in ["status=queued", "flow=order"] {
        let buttons = values_after(&page(&served, &format!("/runs?{filter}")).await, "href=\"/bulk/");
        assert_eq!(buttons, [format!("cancel?{filter}")]);
    }
    let run = words(&page(&served, &run_links(&page(&served, "/runs?status=queued").await)[0]).await);
    assert!(run.contains("queued accepted ") && !run.contains("Started") && !run.contains("so far"), "{run}");
}
