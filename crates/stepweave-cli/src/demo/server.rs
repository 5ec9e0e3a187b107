//! `stepweave demo --serve`: the examples behind a server, with steady traffic.

use std::path::Path;
use std::time::Duration;

use reqwest::Client;
use stepweave_durable::Store;
use stepweave_file::Loader;
use stepweave_server::Server;

use super::shop::UNLOCK_IS_REFUSED_ONCE;
use crate::args::{DEFAULT_ADMIN, DEFAULT_LISTEN, DemoArgs};
use crate::exit::{CommandError, Exit};
use crate::signals::Signals;
use crate::{serve, stdout};

const REQUEST_INTERVAL: Duration = Duration::from_millis(200);
const GRACE: Duration = Duration::from_secs(2);
const SKUS: [&str; 9] = ["teapot", "mug", "teapot", "tray", "teapot", "kettle", "teapot", "vase", "teapot"];

pub async fn serve(shop: &str, folder: &Path, args: DemoArgs) -> Result<Exit, CommandError> {
    let signals = Signals::all()?;
    let server = Server::builder(folder, Store::sqlite(folder.join("stepweave.db")))
        .loader(Loader::new().env("SHOP_URL", shop))
        .listen(args.listen.unwrap_or_else(|| address_or_any_port(DEFAULT_LISTEN)))
        .admin(args.admin.unwrap_or_else(|| address_or_any_port(DEFAULT_ADMIN)));
    let server = serve::start(server).await?;
    let url = format!("http://{}", server.address());
    stdout::styled(format_args!(
        "\n{}\nVisitors keep coming until Ctrl-C. One order is stuck, for you to retry, and expense E-2 waits for your decision.\n\
         The shop's books are at {shop}/books.\n\
         The flows are in {}, and are reloaded when you edit them. Try:\n\n  \
         curl -i {url}/users/1001/home\n  \
         curl -i {url}/orders -d '{{\"sku\": \"teapot\"}}' -H 'Idempotency-Key: cart-1'\n  \
         curl -i {url}/expenses/E-2/decision -d '{{\"approved\": true}}'\n  \
         curl -i {url}/checkouts -d '{{\"cart\": \"c1\", \"sku\": \"mug\"}}'\n  \
         curl -X POST {shop}/bank/payments/c1 && curl -i {url}/payments/callback -d '{{\"reference\": \"c1\"}}'\n  \
         stepweave runs list --status stuck --admin {}\n",
        serve::banner(&server),
        folder.display(),
        server.admin_address(),
    ))?;
    tokio::spawn(send_traffic(Client::builder().no_proxy().build().map_err(CommandError::refused)?, url));
    serve::until_stopped(server, signals, Duration::ZERO, GRACE).await;
    Ok(Exit::Done)
}

fn address_or_any_port(preferred: &str) -> String {
    if std::net::TcpListener::bind(preferred).is_ok() { preferred } else { "127.0.0.1:0" }.into()
}

async fn send_traffic(client: Client, url: String) {
    let order = |sku: &str| client.post(format!("{url}/orders")).body(format!(r#"{{"sku": "{sku}"}}"#));
    // This order gets stuck, so that there is one to retry.
    tokio::spawn(order(UNLOCK_IS_REFUSED_ONCE).send());
    tokio::spawn(
        client.post(format!("{url}/expenses")).body(r#"{"number": "E-2", "amount": 480.00}"#).send(),
    );
    for number in 0.. {
        let sku = SKUS[number % SKUS.len()];
        let request = match number % 100 {
            7 => client.post(format!("{url}/flows/data-sync")).header("prefer", "respond-async"),
            turn if turn % 5 == 0 => order(sku),
            turn if turn % 2 == 0 => client.get(format!("{url}/users/{}/home", 1000 + turn)),
            _ => client.get(format!("{url}/products/{sku}")),
        };
        tokio::spawn(request.send());
        tokio::time::sleep(REQUEST_INTERVAL).await;
    }
}
