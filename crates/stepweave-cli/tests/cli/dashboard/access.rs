//! Actions with an admin token, behind a proxy, and from another site's page.

use axum::body::Bytes;
use axum::http::header::HOST;
use axum::http::{HeaderMap, Method, Uri};
use axum::response::Html;

use super::shop::Shop;
use crate::browser::ENTER;
use crate::support::serve;

/// A proxy that passes requests on to `upstream` under that one's own host name. Gives its URL.
async fn proxy(upstream: String) -> String {
    let forward = move |method: Method, uri: Uri, mut headers: HeaderMap, body: Bytes| async move {
        let host = headers.remove(HOST).unwrap();
        let client = reqwest::Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none());
        let request = client.build().unwrap().request(method, format!("{upstream}{uri}"));
        let response =
            request.headers(headers).header("x-forwarded-host", host).body(body).send().await.unwrap();
        (response.status(), response.headers().clone(), response.bytes().await.unwrap())
    };
    serve(axum::Router::new().fallback(forward)).await
}

#[tokio::test]
#[ignore = "needs chromium and chromedriver on the PATH"]
async fn an_operator_with_the_token_can_act_through_a_proxy_and_another_site_cannot() {
    let shop = Shop::with(|workdir| workdir.env("STEPWEAVE_ADMIN_TOKEN", "s3cret"), &[]).await;
    let browser = &shop.browser;
    let id = shop.stuck_on_its_undo("A-1").await;
    let front = proxy(shop.admin.clone()).await;
    browser.visit(&front.replace("://", "://admin:s3cret@")).await;
    browser.shows("#stuck", "A-1").await;

    // The browser has the password by now, and would send it.
    let forgery = format!(
        "<form method=post action={front}/runs/{id}/discard></form><script>document.forms[0].submit()</script>"
    );
    browser.visit(&serve(axum::Router::new().fallback(async move || Html(forgery))).await).await;
    browser.shows("body", "another site's page may not do this").await;

    browser.visit(&front.replace("://", "://admin:s3cret@")).await;
    browser.press(&format!("/A-1{ENTER}")).await;
    browser.click(".page-header a[href$=retry]").await;
    browser.click("#action button").await;
    browser.shows("h1", "over 2 tries").await;
    browser.refresh().await;
    assert_eq!(browser.count("#offline:not([hidden])").await, 0);
    shop.until(&id, "failed").await;
}
