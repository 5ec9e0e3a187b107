//! The example of a signed webhook, served beside the checkout that it wakes.

use std::time::SystemTime;

use serde_json::json;

use crate::daemon::*;
use crate::kills::ended;
use crate::support::*;

#[tokio::test]
async fn a_signed_webhook_wakes_the_checkout_and_a_forged_one_does_not() {
    let example = |name: &str| std::fs::read_to_string(in_repository(&format!("examples/{name}"))).unwrap();
    let workdir = Workdir::with(&[
        ("_services.yaml", &example("_services.yaml")),
        ("checkout.yaml", &example("checkout.yaml")),
        ("payment-webhook.yaml", &example("_payment-webhook.yaml")),
        ("_sign.yaml", "output: ${hex(hmac('sha256', env.WEBHOOK_SECRET, request.raw))}"),
    ]);
    let shop = Daemon::start(workdir.command(&["demo", "--shop"]));
    let shop_url = format!("http://{}", shop.says("http://").await);
    let workdir = workdir.env("SHOP_URL", &shop_url).env("WEBHOOK_SECRET", "whsec_9f8e7d6c5b4a");
    let server = Daemon::serve(&workdir, &[]);
    let (client, url) = (client(), server.url().await);

    let checkout = client.post(format!("{url}/checkouts")).body(r#"{"cart": "c1", "sku": "teapot"}"#);
    let (status, accepted) = ask(checkout).await;
    assert_eq!(status, 202, "{accepted}");

    let event = |status| {
        json!({"type": "invoice.updated", "data": {"reference": "c1", "status": status}}).to_string()
    };
    let now = SystemTime::UNIX_EPOCH.elapsed().unwrap().as_secs();
    let signed = workdir.run(&["run", "_sign.yaml", "--body", &format!("{now}.{}", event("paid"))]).await;
    let signature: String = serde_json::from_str(&signed.out).unwrap();
    let deliver = async |body: String| {
        let request =
            client.post(format!("{url}/payments/webhook")).header("content-type", "application/json");
        ask(request.header("x-timestamp", now).header("x-signature", &signature).body(body)).await.0
    };
    assert_eq!(deliver(event("declined")).await, 401);
    assert_eq!(ask(client.post(format!("{url}/payments/webhook"))).await.0, 401);
    assert_eq!([deliver(event("paid")).await, deliver(event("paid")).await], [200, 200]);
    let run = ended(&client, &format!("{url}/runs/{}", accepted["id"].as_str().unwrap())).await;
    assert_eq!(run["status"], "succeeded", "{run}");
}
