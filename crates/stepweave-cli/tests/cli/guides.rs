//! The guides' sessions with a server, which their `console` blocks cannot run.

use serde_json::{Value, json};

use crate::daemon::*;
use crate::kills::ended;
use crate::support::*;

/// One of the examples, served beside the demo shop.
struct Served {
    workdir: Workdir,
    server: Daemon,
    shop_url: String,
    _shop: Daemon,
}

impl Served {
    async fn start(example: &str) -> Self {
        let text = std::fs::read_to_string(in_repository(&format!("examples/{example}"))).unwrap();
        let workdir = Workdir::with(&[("flow.yaml", &text)]);
        let shop = Daemon::start(workdir.command(&["demo", "--shop"]));
        let shop_url = format!("http://{}", shop.says("http://").await);
        let workdir = workdir.env("SHOP_URL", &shop_url).env("CRM_SECRET", "demo-secret");
        Self { server: Daemon::serve(&workdir, &[]), workdir, shop_url, _shop: shop }
    }

    async fn ask_shop(&self, path: &str) -> Value {
        ask(client().get(format!("{}{path}", self.shop_url))).await.1
    }
}

#[tokio::test]
async fn account_pages_share_one_login_and_look_each_member_up_once() {
    let served = Served::start("_login/account-page.yaml").await;
    let url = served.server.url().await;
    for user in [1001, 1001, 1002] {
        let (status, page) = ask(client().get(format!("{url}/users/{user}/account"))).await;
        assert_eq!((status, &page["tier"]), (200, &json!("gold")), "{page}");
    }
    let books = served.ask_shop("/books").await;
    assert_eq!([&books["crm_logins"], &books["crm_lookups"]], [1, 2]);
}

#[tokio::test]
async fn a_charge_whose_reply_is_lost_is_made_once_and_its_order_is_finished_by_an_operator() {
    let served = Served::start("legacy-order.yaml").await;
    let (url, admin) = (served.server.url().await, served.server.admin_url().await);
    let order = json!({"order": "A-3", "sku": "teapot", "card": "lost-reply", "amount": 24.5}).to_string();
    let place = async || ask(client().post(format!("{url}/legacy-orders")).body(order.clone())).await;
    let (first, again) = (place().await.1, place().await.1);
    assert_eq!([&first["run_status"], &again["run_status"]], ["stuck", "stuck"]);

    let id = first["run_id"].as_str().unwrap();
    let resolve = ["runs", "resolve", id, "charge", "--applied", r#"{"id": 1}"#, "--admin", &admin];
    let resolved = served.workdir.run(&resolve).await;
    assert_eq!(resolved.code, 0, "{resolved:?}");
    assert_eq!(ended(&client(), &format!("{url}/runs/{id}")).await["status"], "succeeded");
    assert_eq!(place().await, (200, json!({"charge_id": 1})));
    let charges = served.ask_shop("/legacy/charges/A-3").await;
    assert_eq!(charges, json!([{"id": 1, "reference": "A-3", "amount": 24.5}]));
}
