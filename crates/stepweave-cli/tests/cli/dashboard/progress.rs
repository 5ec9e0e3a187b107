//! Runs that have not ended, and schedules.

use super::shop::{HANG, Shop};
use crate::support::Workdir;

#[tokio::test]
#[ignore = "needs chromium and chromedriver on the PATH"]
async fn a_run_shows_where_it_is_until_it_ends() {
    follow_runs(Shop::with(with_schedule, &[]).await).await;
}

pub fn with_schedule(workdir: Workdir) -> Workdir {
    std::fs::write(workdir.path("tick.yaml"), "{schedule: {every: 1s}, output: 1}").unwrap();
    workdir
}

pub async fn follow_runs(shop: Shop) {
    let browser = &shop.browser;
    let expense = shop.begin("/expenses", "E-1").await;
    shop.visit(&format!("/runs/{}", shop.halfway_sync("S-1").await)).await;
    for words in ["7 of 12 items done", "in round 3", "attempt 2 is due in", "answered 503"] {
        browser.shows("#progress", words).await;
    }
    browser.shows("#timeline", "in flight").await;
    browser.screenshot("running").await;
    shop.answer("/rows/7", 200);
    browser.shows("#step-counts", "12 succeeded").await;

    shop.visit("/").await;
    browser.shows("#schedules", "succeeded").await;
    browser.shows("#schedules tbody td:last-child", "in ").await;
    browser.shows("#waiting", "the signal decision; it wakes in 3 days").await;

    shop.visit(&format!("/runs/{expense}")).await;
    browser.shows("#progress", "for the signal decision; it times out in 3 days").await;
    browser.shows("#timeline .legend", "time shortened").await;
    browser.screenshot("waiting").await;
    shop.answer("/pay", HANG);
    browser.click(".page-header a[href*=signal]").await;
    browser.shows("#action", "What this will do").await;
    browser.click("textarea").await;
    browser.press(r#"{"approved": true}"#).await;
    browser.screenshot("signal").await;
    browser.click("#action button").await;
    browser.shows("#notice", "The signal was sent").await;
    browser.shows("#progress", "pay").await;
    shop.answer("/pay", 200);
    browser.shows("h1", "succeeded").await;
    browser.shows("#actions-taken", "the signal decision was sent").await;
    assert_eq!(shop.until(&expense, "succeeded").await["output"]["approved"], true);
    let wait =
        browser.evaluate("return parseFloat(document.querySelector('.track .waiting').style.width)").await;
    assert!(wait.as_f64().unwrap() < 40.0, "the wait takes {wait}% of the waterfall");
    assert_eq!(browser.complaints().await, serde_json::json!([]));
}
