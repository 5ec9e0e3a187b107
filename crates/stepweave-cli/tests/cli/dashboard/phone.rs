//! Every page fits a screen that is 390 px wide.

use serde_json::json;

use super::shop::Shop;

/// Lists what is not wholly on the screen. A graph scrolls in its own panel.
const OFF_SCREEN: &str = "
    const isCut = (element) => element.getBoundingClientRect().right > 390 || element.getBoundingClientRect().left < -2;
    const parts = document.querySelectorAll('body, nav *, main :is(h1, p, a, button, input, select, textarea, td, th, dd)');
    return [...parts].filter((part) => !part.closest('.graph') && isCut(part)).map((part) => part.outerHTML.slice(0, 200));
";

#[tokio::test]
#[ignore = "needs chromium and chromedriver on the PATH"]
async fn names_outcomes_and_buttons_are_all_on_the_screen() {
    let shop = Shop::open().await;
    let browser = &shop.browser;
    let in_doubt = shop.stuck_in_doubt(&"a-long-key".repeat(20)).await;
    let retried = shop.stuck_on_its_undo("A-2").await;
    let sync = shop.halfway_sync("S-1").await;
    shop.begin("/expenses", "E-1").await;
    shop.prices(3).await;
    browser.use_phone(true).await;
    let check = async |name: &str, path: &str, selector: &str, words: &str| {
        shop.visit(path).await;
        browser.shows(selector, words).await;
        assert_eq!(browser.evaluate(OFF_SCREEN).await, json!([]), "{path}");
        browser.screenshot(&format!("phone-{name}")).await;
    };
    check("overview", "/", "#stuck", "Retry").await;
    check("stored-runs", "/runs?since=1h", "#stored", "stuck").await;
    check("stuck", &format!("/runs/{in_doubt}"), "#timeline", "✕ failed").await;
    check("resolve", &format!("/runs/{in_doubt}/confirm/resolve?target=pay"), "#applied", "Resolve").await;
    check("bulk", "/bulk/retry?status=stuck", "#action", "Retry").await;
    browser.use_dark_theme(true).await;
    check("flow", "/flows/order", "#steps", "lock").await;
    check("running", &format!("/runs/{sync}"), "#progress", "7 of 12").await;
    shop.act_elsewhere(&retried, "retry").await;
    check("retried", &format!("/runs/{retried}"), "h1", "over 2 tries").await;

    // A graph stays scrolled to where it was.
    browser.evaluate("document.querySelector('.graph').scrollLeft = 120").await;
    browser.refresh().await;
    assert_eq!(browser.evaluate("return document.querySelector('.graph').scrollLeft").await, 120);
}
