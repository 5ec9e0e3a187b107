//! Tokens from an OpenID Connect provider that we did not write.

use reqwest::{Client, Url};
use serde_json::json;

use crate::daemon::{Daemon, ask};
use crate::support::Workdir;

const ME: &str = "
route: GET /me
jwt: {jwks_url: '${env.JWKS_URL}', issuer: '${env.ISSUER}', audience: shop}
output: {user: '${request.claims.sub}'}
";

/// Logs in by the authorization code flow, and gives the ID token.
async fn log_in(client: &Client, issuer: &str, audience: &str) -> String {
    let redirect = "http://127.0.0.1/back";
    let form = |request: reqwest::RequestBuilder, body: String| {
        request.header("content-type", "application/x-www-form-urlencoded").body(body)
    };
    let query =
        [("client_id", audience), ("redirect_uri", redirect), ("response_type", "code"), ("scope", "openid")];
    let authorize = client.post(format!("{issuer}/oauth2/authorize")).query(&query);
    let answer = form(authorize, "sub=ann".into()).send().await.unwrap();
    let back = Url::parse(answer.headers()["location"].to_str().unwrap()).unwrap();
    let (_, code) = back.query_pairs().find(|(name, _)| name == "code").unwrap();
    let exchange = client.post(format!("{issuer}/oauth2/token")).basic_auth(audience, Some("secret"));
    let (_, tokens) =
        ask(form(exchange, format!("grant_type=authorization_code&code={code}&redirect_uri={redirect}")))
            .await;
    tokens["id_token"].as_str().unwrap().into()
}

#[tokio::test]
#[ignore = "needs oidc-provider-mock on the PATH"]
async fn a_providers_token_is_accepted_by_its_published_keys() {
    let mut command = tokio::process::Command::new("oidc-provider-mock");
    command.args(["--host", "127.0.0.1", "--port", "0"]).kill_on_drop(true);
    command.stdout(std::process::Stdio::piped()).stderr(std::process::Stdio::piped());
    let provider = Daemon::start(command);
    let port = String::from_iter(
        provider.says("running on http://127.0.0.1:").await.chars().take_while(char::is_ascii_digit),
    );
    let issuer = format!("http://127.0.0.1:{port}");
    let client = Client::builder().no_proxy().redirect(reqwest::redirect::Policy::none()).build().unwrap();
    let (_, settings) = ask(client.get(format!("{issuer}/.well-known/openid-configuration"))).await;
    let setting = |name: &str| settings[name].as_str().unwrap();
    let workdir = Workdir::with(&[("me.yaml", ME)])
        .env("JWKS_URL", setting("jwks_uri"))
        .env("ISSUER", setting("issuer"));
    let server = Daemon::serve(&workdir, &[]);
    let url = format!("{}/me", server.url().await);

    let (ours, others) = (log_in(&client, &issuer, "shop").await, log_in(&client, &issuer, "other").await);
    assert_eq!(ask(client.get(&url).bearer_auth(&ours)).await, (200, json!({"user": "ann"})));
    let (status, problem) = ask(client.get(&url).bearer_auth(&others)).await;
    assert_eq!((status, &problem["detail"]), (401, &json!("the bearer token is for another audience")));

    let run =
        async |token| workdir.run(&["run", "me.yaml", "-H", &format!("Authorization: Bearer {token}")]).await;
    assert_eq!(run(&ours).await.out, "{\"user\":\"ann\"}\n");
    let refused = run(&others).await;
    assert!(refused.code == 2 && refused.err.contains("another audience"), "{refused:?}");
    assert!(!server.said().contains(&ours) && !refused.err.contains(&others));
}
