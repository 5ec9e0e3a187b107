//! Each action, from its button to what came of it.

use super::shop::{HANG, Shop};
use crate::browser::ENTER;

#[tokio::test]
#[ignore = "needs chromium and chromedriver on the PATH"]
async fn a_run_is_retried_resolved_cancelled_and_discarded() {
    act_on_single_runs(Shop::open().await).await;
}

pub async fn act_on_single_runs(shop: Shop) {
    let browser = &shop.browser;
    let retried = shop.stuck_on_its_undo("A-1").await;
    let (paid, unpaid) = (shop.stuck_in_doubt("A-2").await, shop.stuck_in_doubt("A-3").await);

    shop.visit(&format!("/runs/{paid}")).await;
    browser.shows("#in-doubt", "answered 500").await;
    browser.screenshot("stuck").await;
    browser.click("#in-doubt a.action").await;
    browser.shows("#not-applied", "lock").await;
    browser.screenshot("resolve").await;
    browser.click("textarea").await;
    browser.press(r#"{"receipt": 7"#).await;
    browser.click("#applied button").await;
    browser.shows("#notice", "Nothing was done").await;
    browser.refresh().await;
    browser.click("textarea").await;
    browser.press("}").await;
    browser.click("#applied button").await;
    browser.shows("#actions-taken", "pay was resolved as applied").await;
    assert_eq!(shop.until(&paid, "succeeded").await["output"]["paid"]["receipt"], 7);

    shop.visit(&format!("/runs/{unpaid}/confirm/retry")).await;
    browser.shows("#action button", "though it may have gone through").await;
    browser.screenshot("retry-in-doubt").await;
    browser.click(".unsafe-resends a").await;
    browser.click("#not-applied button").await;
    browser.shows("h1", "failed").await;
    browser.shows("#timeline", "undo lock").await;

    shop.visit(&format!("/runs/{retried}")).await;
    browser.tab_to("a[href$=retry]").await;
    browser.press(ENTER).await;
    browser.shows("#action", "lock").await;
    browser.tab_to("#action button").await;
    browser.press(ENTER).await;
    browser.shows("#notice", "The run was retried at").await;
    browser.shows("h1", "over 2 tries").await;
    browser.shows("#timeline", "/unlock answered 422").await;
    browser.screenshot("retried").await;
    // Reloading the answer does not post again.
    browser.command("/refresh", serde_json::json!({})).await.unwrap();
    assert_eq!(
        (browser.text("#notice").await, browser.count("#actions-taken tbody tr").await),
        (String::new(), 1)
    );

    shop.answer("/lock", HANG);
    shop.visit(&format!("/runs/{}", shop.begin("/orders", "A-4").await)).await;
    browser.shows("#progress", "attempt 1").await;
    browser.click("a[href$=cancel]").await;
    browser.click("#action button").await;
    browser.shows("#cancellation", "waits for lock to end").await;
    browser.screenshot("cancelling").await;
    shop.answer("/lock", 200);
    browser.shows("h1", "cancelled").await;

    shop.answer("/ship", HANG);
    shop.visit(&format!("/runs/{}", shop.begin("/orders", "A-6").await)).await;
    browser.shows("#past-commit", "point of no return").await;
    browser.shows("#progress", "ship").await;
    assert_eq!(browser.count(".action").await, 0);

    shop.visit(&format!("/runs/{}", shop.stuck_on_its_undo("A-5").await)).await;
    browser.click("a[href$=discard]").await;
    browser.click("#action button").await;
    browser.shows("h1", "discarded").await;
    assert_eq!(browser.count(".action").await, 0);
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver on the PATH"]
async fn a_refresh_does_not_confirm_a_preview_that_has_changed() {
    let shop = Shop::open().await;
    let browser = &shop.browser;
    shop.answer("/ask", HANG);
    let id = shop.begin("/expenses", "E-1").await;
    shop.until(&id, "running").await;
    shop.visit(&format!("/runs/{id}/confirm/cancel")).await;
    shop.answer("/ask", 200);
    browser.shows(".subject", "waiting").await;
    browser.refresh().await;
    browser.click("#action button").await;
    browser.shows("#notice", "Nothing was done").await;
    browser.shows("h1", "waiting").await;
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver on the PATH"]
async fn the_runs_of_a_filter_are_retried_discarded_and_cancelled() {
    act_by_filter(Shop::open().await).await;
}

pub async fn act_by_filter(shop: Shop) {
    let browser = &shop.browser;
    for number in ["A-1", "A-2", "A-3"] {
        shop.stuck_on_its_undo(number).await;
    }
    shop.stuck_in_doubt("A-4").await;
    let expense = shop.begin("/expenses", "E-1").await;
    shop.until(&expense, "waiting").await;

    shop.visit("/").await;
    browser.click("#total-stuck").await;
    browser.click("#bulk a[href*=retry]").await;
    browser.shows("#action button", "Retry 3 runs").await;
    browser.refresh().await;
    browser.screenshot("bulk").await;
    browser.click("#action button").await;
    browser.shows("#notice", "3 runs were retried").await;
    browser.shows("#stored h2", "1 run").await;
    browser.screenshot("bulk-done").await;
    browser.click("#bulk a[href*=discard]").await;
    browser.click("#action button").await;
    browser.shows("#notice", "1 run was discarded").await;

    shop.visit("/runs?flow=approval").await;
    assert_eq!(browser.text("#bulk").await, "Cancel all…");
    browser.click("#bulk a").await;
    browser.click("#action button").await;
    browser.shows("#stored", "cancelled").await;
}
