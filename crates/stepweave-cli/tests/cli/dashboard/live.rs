//! Pages stay true while they are open, and a refresh takes nothing from their reader.

use serde_json::json;

use super::shop::Shop;
use crate::browser::{ENTER, TAB};
use crate::support::send;

#[tokio::test]
#[ignore = "needs chromium and chromedriver on the PATH"]
async fn a_page_follows_its_run_and_its_server() {
    let mut shop = Shop::open().await;
    let (discarded, deleted) = (shop.stuck_on_its_undo("A-1").await, shop.stuck_on_its_undo("A-2").await);

    shop.visit(&format!("/runs/{discarded}")).await;
    shop.browser.tab_to("a[href$=retry]").await;
    shop.act_elsewhere(&discarded, "discard").await;
    shop.browser.comes_to_show("h1", "discarded").await;
    // The focus stays near the button that has gone.
    assert_eq!((shop.browser.count(".action").await, shop.browser.count("main :focus").await), (0, 1));

    shop.visit(&format!("/runs/{deleted}/confirm/discard")).await;
    send("-TERM", &shop.server.child);
    assert_eq!(shop.server.exit_code().await, Some(0));
    shop.browser.shows("#offline:not([hidden])", "not answering. This is how things stood at").await;
    assert!(!shop.browser.text("nav").await.contains("ready"));
    shop.browser.click("#action button").await;
    shop.browser.shows("h1", "Discard this run?").await;
    shop.browser.screenshot("offline").await;

    shop.restart(&["--retention", "1s"]).await;
    shop.browser.shows("nav", "✓ ready").await;
    assert_eq!(shop.browser.count("#offline:not([hidden]), [aria-disabled]").await, 0);
    shop.act_elsewhere(&deleted, "discard").await;
    shop.browser.shows("h1", "No such run").await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver on the PATH"]
async fn a_refresh_keeps_focus_text_selection_and_scroll_while_lists_change() {
    let shop = Shop::open().await;
    let browser = &shop.browser;
    shop.prices(25).await;
    shop.visit("/flows/price").await;
    browser.click("#search").await;
    browser.press("half a key").await;
    browser.tab_to("#recent a.run").await;
    for _ in 0..3 {
        browser.press(TAB).await;
        let focused = browser.text(":focus").await;
        let first = browser.text("#recent a.run").await;
        shop.prices(25).await;
        browser.refresh().await;
        assert_ne!(browser.text("#recent a.run").await, first);
        assert_eq!(browser.text("a.run:focus").await, focused);
    }

    // The selected text changes, and an alert comes in above it.
    let kept =
        "return [getSelection().anchorNode === window.selected, getSelection().toString(), search.value]";
    let top = async || browser.evaluate("return document.activeElement.getBoundingClientRect().top").await;
    let select =
        "window.selected = document.querySelector('#questions .card:nth-child(3) .minor bdi').firstChild;
        getSelection().setBaseAndExtent(window.selected, 0, window.selected, 2);
        document.querySelector('#recent tr:nth-child(4) a').focus();";
    browser.evaluate(select).await;
    browser.evaluate("scrollTo(0, 250)").await;
    let top_before = top().await.as_f64().unwrap();
    shop.prices(25).await;
    std::fs::write(shop.workdir.path("broken.yaml"), "steps: {a: {vaule: 1}}").unwrap();
    browser.shows("#reload-error", "vaule").await;
    browser.shows("#questions", "of 125 runs").await;
    assert_eq!(browser.evaluate(kept).await, json!([true, "of", "half a key"]));
    // The browser scrolls by whole pixels.
    assert!((top().await.as_f64().unwrap() - top_before).abs() <= 1.0);

    // The run has left the list long since, and still opens.
    browser.press(ENTER).await;
    browser.shows("h1", "price ✓ succeeded").await;

    // What was typed into a form stays even when its action stops applying.
    let expense = shop.begin("/expenses", "E-1").await;
    shop.until(&expense, "waiting").await;
    shop.visit(&format!("/runs/{expense}/confirm/signal?target=decision")).await;
    browser.click("textarea").await;
    browser.press("[1, 2").await;
    shop.act_elsewhere(&expense, "cancel").await;
    browser.shows("#action", "This cannot be done").await;
    assert_eq!(browser.evaluate("return document.querySelector('textarea:focus').value").await, "[1, 2");
    assert_eq!(browser.count("#action button").await, 0);
}
