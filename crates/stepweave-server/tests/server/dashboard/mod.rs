//! What the dashboard says. The command's tests drive it in a browser.

mod actions;
mod figures;
mod finding;
mod pages;

use crate::support::*;

/// Its `pay` has an unknown outcome if it fails.
const PAYMENT: (&str, &str) = (
    "payment.yaml",
    "
route: POST /payments
deadline: 1h
sequential: true
steps:
  lock: {call: work, with: lock, undo: {call: work, with: unlock, retry: 1}}
  pay: {call: work, with: pay, commit: true}
  ship: {call: work, with: ship}
output: {paid: '${steps.pay}'}
",
);

async fn page(served: &Served, path: &str) -> String {
    let answer = served.admin(&format!("GET {path}")).ask().await;
    assert_eq!(answer.status, 200, "{path}: {}", words(&answer.text));
    answer.text
}

/// The text of a page's `main`, with single spaces.
fn words(html: &str) -> String {
    let main = html.split_once("<main").map_or(html, |(_, main)| main);
    let mut text = String::new();
    for piece in main.split('<') {
        let (tag, rest) = piece.split_once('>').unwrap_or_default();
        if ["td", "/p", "/h1", "/h2", "/li", "/a", "/dt"].iter().any(|block| tag.starts_with(block)) {
            text += " ";
        }
        text += rest;
    }
    Vec::from_iter(text.split_whitespace()).join(" ")
}

#[track_caller]
fn assert_says(html: &str, expected: &str) {
    assert!(words(html).contains(expected), "no `{expected}` in: {}", words(html));
}

async fn until_it_says(served: &Served, path: &str, expected: &str) {
    println!("waiting for `{expected}` in {path}");
    eventually(async || words(&page(served, path).await).contains(expected)).await;
}

/// What stands between each `before` and the next quote.
fn values_after(html: &str, before: &str) -> Vec<String> {
    let values = html.split(before).skip(1).map(|rest| rest.split('"').next().unwrap());
    values.map(|value| value.replace("&quot;", "\"").replace("&amp;", "&")).collect()
}

fn run_links(html: &str) -> Vec<String> {
    values_after(html, "<a class=\"run\" href=\"")
}

/// Returns the id of a run that `request` leaves stuck while these jobs fail.
async fn stuck(site: &Site, request: reqwest::RequestBuilder, jobs: &[&str]) -> String {
    jobs.iter().for_each(|job| site.backend.fail(job, true));
    let answer = request.ask().await;
    jobs.iter().for_each(|job| site.backend.fail(job, false));
    assert_eq!(answer.json["run_status"], "stuck", "{answer:?}");
    answer.json["run_id"].as_str().unwrap().into()
}
