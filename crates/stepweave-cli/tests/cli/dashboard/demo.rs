//! The dashboard of `demo --serve`, in a browser.

use serde_json::json;

use crate::browser::Browser;
use crate::daemon::*;
use crate::support::*;

#[tokio::test]
#[ignore = "needs chromium and chromedriver on the PATH, and a machine that is doing nothing else"]
async fn an_operator_finds_what_is_wrong_and_mends_a_stuck_order() {
    let workdir = Workdir::with(&[]);
    let mut demo = Daemon::start(workdir.command(&[&["demo", "--serve"], &ANY_PORTS[..]].concat()));
    let (browser, admin) = (Browser::open().await, demo.admin_url().await);
    browser.visit(&admin).await;
    browser.shows("#stuck", "undo lock").await;
    browser.shows("#flows", "coupons 100%").await;
    browser.shows("#pools", "catalog").await;
    browser.shows("#breakers", "closed").await;
    browser.shows("#waiting", "the signal decision").await;
    browser.shows("#schedules", "02:30:00").await;
    browser.shows("#memory", "% of").await;
    browser.screenshot("overview").await;

    browser.click("#flows a[href='/flows/user-home']").await;
    browser.shows("#questions .card:nth-child(1)", "balance").await;
    browser.shows("#questions .card:nth-child(2)", "coupons").await;
    assert_eq!(browser.count("svg .node").await, 3);
    browser.screenshot("flow").await;
    browser.click("#recent a.run").await;
    browser.shows("main", "timed out after 300ms").await;
    browser.screenshot("run").await;
    assert_eq!(browser.complaints().await, json!([]));

    browser.visit(&admin).await;
    browser.click("#stuck a[href$=retry]").await;
    browser.click("#action button").await;
    browser.shows("h1", "failed").await;
    browser.shows("main", "2 steps undone").await;

    browser.visit(&admin).await;
    let folder = demo.says("The flows are in ").await;
    std::fs::write(format!("{}/order.yaml", folder.split(',').next().unwrap()), "steps: {a: {vaule: 1}}")
        .unwrap();
    browser.shows("#reload-error", "vaule").await;
    assert_eq!(browser.count("#stuck").await, 0);
    browser.use_dark_theme(true).await;
    browser.screenshot("overview-dark").await;

    send("-TERM", &demo.child);
    assert_eq!(demo.exit_code().await, Some(0));
    browser.shows("#offline:not([hidden])", "not answering").await;
}
