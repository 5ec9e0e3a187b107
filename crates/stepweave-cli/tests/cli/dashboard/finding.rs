//! Finding a run, by keyboard alone.

use super::shop::Shop;
use crate::browser::ENTER;

const HOSTILE: &str = "\"'><img src=x onerror=\"document.title='hacked'\">&amp;";

#[tokio::test]
#[ignore = "needs chromium and chromedriver on the PATH"]
async fn a_run_is_found_by_its_key_or_by_filters_and_pages() {
    find_runs(Shop::open().await).await;
}

pub async fn find_runs(shop: Shop) {
    let browser = &shop.browser;
    let stuck = shop.stuck_on_its_undo(HOSTILE).await;
    for number in 0..52 {
        shop.begin("/expenses", &format!("E-{number}")).await;
    }

    shop.visit("/no/such/page").await;
    browser.shows("h1", "No such page").await;
    browser.screenshot("unknown-page").await;
    browser.press(&format!("/E-17{ENTER}")).await;
    browser.shows("#key", "E-17").await;
    browser.press(&format!("/{}{ENTER}", &stuck[..8])).await;
    browser.shows("#key", HOSTILE).await;
    assert_eq!(browser.count("img").await, 0);

    browser.tab_to("nav a[href='/runs']").await;
    browser.press(ENTER).await;
    browser.shows("#stored h2", "53 runs").await;
    browser.tab_to("select[name=flow]").await;
    browser.press("app").await;
    browser.tab_to("input[name=since]").await;
    browser.press(&format!("1h{ENTER}")).await;
    browser.shows("#stored h2", "52 runs").await;
    assert_eq!(browser.count("#stored tbody tr").await, 50);
    browser.click("#older").await;
    browser.shows("#paging", "Newest").await;
    assert_eq!(browser.count("#stored tbody tr").await, 2);
    browser.shows("#stored", "waits for the signal decision").await;
    browser.screenshot("stored-runs").await;
}
