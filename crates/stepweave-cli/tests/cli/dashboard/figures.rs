//! The figures on a flow's page.

use std::time::Duration;

use super::shop::{HANG, Shop};
use crate::daemon::eventually;
use crate::support::Workdir;

const QUOTE: &str = "
route: POST /quotes
input: {number: string}
deadline: 1h
steps:
  rates: {get: '${env.URL}/rates', retry: {attempts: unlimited, attempt_timeout: 200ms, backoff: 1ms}}
  refuse: {after: [rates], when: '${input.number == \"bad\"}', fail: {message: no}}
  extra: {when: '${input.number == \"bad\"}', get: '${env.URL}/extra', timeout: 10m}
output: 1
";

#[tokio::test]
#[ignore = "needs chromium and chromedriver on the PATH"]
async fn timeouts_shares_and_a_growing_backlog_are_shown_as_they_are() {
    let with_quote = |workdir: Workdir| {
        std::fs::write(workdir.path("quote.yaml"), QUOTE).unwrap();
        workdir
    };
    let shop = Shop::with(with_quote, &["--max-running", "1"]).await;
    let browser = &shop.browser;
    ["/rates", "/extra", "/lock"].into_iter().for_each(|path| shop.answer(path, HANG));
    shop.visit(&format!("/runs/{}", shop.begin("/quotes", "bad").await)).await;
    browser.shows("#progress", "timed out").await;
    shop.answer("/rates", 200);
    for number in ["1", "2", "3"] {
        shop.begin("/quotes", number).await;
    }
    shop.visit("/flows/quote").await;
    browser.shows("#questions", "of 4 runs; 25% failed").await;
    browser.shows("#questions", "Times out most rates").await;
    browser.shows("#graph", "25% failed").await;
    browser.shows("#graph", "○ 25% cancelled").await;
    browser.screenshot("figures").await;

    shop.visit("/flows/order").await;
    let mut numbers = 0..;
    eventually(async || {
        shop.begin("/orders", &numbers.next().unwrap().to_string()).await;
        tokio::time::sleep(Duration::from_millis(100)).await;
        browser.text("#questions").await.contains("Queue building up yes")
    })
    .await;
    browser.screenshot("backlog").await;
}
