//! Flows that need a bearer token.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use aws_lc_rs::rand::SystemRandom;
use aws_lc_rs::rsa::KeySize;
use aws_lc_rs::signature::{
    ECDSA_P256_SHA256_FIXED_SIGNING, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RSA_PKCS1_SHA256, RsaKeyPair,
};
use axum::Router;
use base64::prelude::{BASE64_STANDARD, BASE64_URL_SAFE, BASE64_URL_SAFE_NO_PAD, Engine};
use jsonwebtoken::jwk::Jwk;
use jsonwebtoken::{Algorithm, EncodingKey, Header, get_current_timestamp};
use serde_json::{Value, json};
use stepweave_durable::Submit;

use crate::support::*;

const JWT: &str = "jwt: {jwks_url: '${env.URL}/keys', issuer: 'https://id.example', audience: [shop, till]}";

fn me(more: &str) -> String {
    format!(
        "{JWT}\n{more}\nsteps: {{a: {{call: work, with: me}}}}\noutput: ['${{request.claims.sub}}', '${{steps.a}}']"
    )
}

struct Signer {
    id: &'static str,
    key: EncodingKey,
}

impl Signer {
    fn new(id: &'static str) -> Self {
        let pair = EcdsaKeyPair::generate_pkcs8(&ECDSA_P256_SHA256_FIXED_SIGNING, &SystemRandom::new());
        Self { id, key: EncodingKey::from_ec_der(pair.unwrap().as_ref()) }
    }

    fn public(&self) -> Value {
        let mut jwk = Jwk::from_encoding_key(&self.key, Algorithm::ES256).unwrap();
        jwk.common.key_id = Some(self.id.into());
        json!(jwk)
    }

    /// A good token, but for `changes`. Null removes a claim.
    fn token(&self, changes: Value) -> String {
        let header = Header { kid: Some(self.id.into()), ..Header::new(Algorithm::ES256) };
        jsonwebtoken::encode(&header, &claims(changes), &self.key).unwrap()
    }
}

fn claims(changes: Value) -> Value {
    let mut claims = json!({"sub": "ann", "iss": "https://id.example", "aud": "shop", "exp": get_current_timestamp() + 3600});
    let fields = claims.as_object_mut().unwrap();
    fields.extend(changes.as_object().unwrap().clone());
    fields.retain(|_, value| !value.is_null());
    claims
}

struct Issuer {
    url: String,
    keys: Arc<Mutex<Value>>,
    fetches: Arc<AtomicUsize>,
}

impl Issuer {
    async fn with(keys: Value) -> Self {
        let (keys, fetches) = (Arc::new(Mutex::new(keys)), Arc::new(AtomicUsize::new(0)));
        let (published, counted) = (Arc::clone(&keys), Arc::clone(&fetches));
        let publish = async move || {
            counted.fetch_add(1, Ordering::Relaxed);
            json!({"keys": *published.lock().unwrap()}).to_string()
        };
        Self { url: serve(Router::new().fallback(publish)).await, keys, fetches }
    }

    async fn serve(&self, site: &Site) -> Served {
        Served::start(site.builder().loader(site.loader().env("URL", &self.url))).await
    }
}

#[tokio::test]
async fn only_a_valid_token_runs_the_flow() {
    let signer = Signer::new("one");
    let secret = json!({"kty": "oct", "kid": "shared", "k": BASE64_URL_SAFE_NO_PAD.encode([7; 32])});
    let issuer = Issuer::with(json!([{"kty": "of the future"}, secret, signer.public()])).await;
    let site = Site::with(&[("me.yaml", &me(""))]);
    let served = issuer.serve(&site).await;
    let call = || served.request("POST /flows/me");

    let now = get_current_timestamp();
    let encode = |part: Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string());
    let good = signer.token(json!({}));
    let parts = Vec::from_iter(good.split('.'));
    let header = Header { kid: Some("shared".into()), ..Header::new(Algorithm::HS256) };
    let with_secret =
        jsonwebtoken::encode(&header, &claims(json!({})), &EncodingKey::from_secret(&[7; 32]).unwrap());
    for (token, words) in [
        (signer.token(json!({"exp": now - 2})), "has expired"),
        (signer.token(json!({"exp": 0})), "has expired"),
        (signer.token(json!({"iss": ["other", "https://id.example"]})), "not a string"),
        (signer.token(json!({"nbf": now + 600})), "not valid yet"),
        (signer.token(json!({"aud": ["other"]})), "another audience"),
        (signer.token(json!({"iss": "https://id.example/"})), "another issuer"),
        (signer.token(json!({"aud": null})), "lacks"),
        (signer.token(json!({"exp": null})), "lacks"),
        (Signer::new("one").token(json!({})), "not signed by"),
        ([parts[0], &encode(claims(json!({"sub": "root"}))), parts[2]].join("."), "not signed by"),
        (format!("{}.{}.", parts[0], parts[1]), "not signed by"),
        (format!("{}.{}.", encode(json!({"alg": "none"})), parts[1]), "not a JWT"),
        (with_secret.unwrap(), "not a JWT"),
        ("nonsense".into(), "not a JWT"),
    ] {
        let answer = call().bearer_auth(&token).header("prefer", "respond-async").ask().await;
        answer.is_problem(401, "invalid", words);
        assert_eq!(answer.header("www-authenticate"), r#"Bearer error="invalid_token""#);
    }
    call().bearer_auth(&good).bearer_auth("other").ask().await.is_problem(401, "invalid", "more than once");
    let answer = call().ask().await;
    assert_eq!((answer.status, answer.header("www-authenticate")), (401, "Bearer"));
    assert_eq!(site.backend.begun("me"), 0);

    assert_eq!(call().bearer_auth(&good).ask().await.json, json!(["ann", 1]));
    let till = signer.token(json!({"aud": ["other", "till"], "sub": "bo"}));
    assert_eq!(call().bearer_auth(till).header("idempotency-key", "k").ask().await.json, json!(["bo", 2]));
}

#[tokio::test]
async fn keys_are_cached_across_flows_and_reloads_and_a_new_one_is_fetched() {
    let (old, new) = (Signer::new("old"), Signer::new("new"));
    let issuer = Issuer::with(json!([old.public()])).await;
    let site = Site::with(&[("me.yaml", &me("")), ("too.yaml", &me(""))]);
    let served = issuer.serve(&site).await;
    let status = async |flow: &str, signer: &Signer| {
        served.request(&format!("POST /flows/{flow}")).bearer_auth(signer.token(json!({}))).ask().await.status
    };
    assert_eq!([status("me", &old).await, status("too", &old).await], [200, 200]);
    served.server.reload().await.unwrap();
    assert_eq!((status("me", &old).await, issuer.fetches.load(Ordering::Relaxed)), (200, 1));

    *issuer.keys.lock().unwrap() = json!([new.public()]);
    assert_eq!((status("me", &new).await, issuer.fetches.load(Ordering::Relaxed)), (200, 2));
    assert_eq!(status("me", &old).await, 401);
}

#[tokio::test]
async fn a_key_is_read_as_issuers_write_it_and_used_only_as_they_allow() {
    let rsa = RsaKeyPair::generate(KeySize::Rsa2048).unwrap();
    // In DER, the modulus follows two headers of four bytes and a zero.
    let modulus = &rsa.public_key().as_ref()[9..9 + 256];
    let rsa_key = |id: &str, n: String, operation: &str| json!({"kty": "RSA", "kid": id, "n": n, "e": "AQAB", "key_ops": [operation]});
    let curve = Signer::new("curve");
    let mut curve_key = curve.public();
    let x = BASE64_URL_SAFE_NO_PAD.decode(curve_key["x"].as_str().unwrap()).unwrap();
    curve_key["x"] = BASE64_URL_SAFE.encode([&[0], &x[..]].concat()).into();
    let edwards = Ed25519KeyPair::generate().unwrap();
    let x = BASE64_URL_SAFE.encode(edwards.public_key());
    let issuer = Issuer::with(json!([
        rsa_key("zero", BASE64_URL_SAFE_NO_PAD.encode([&[0], modulus].concat()), "verify"),
        rsa_key("padded", BASE64_STANDARD.encode(modulus), "verify"),
        rsa_key("encrypts", BASE64_URL_SAFE_NO_PAD.encode(modulus), "encrypt"),
        curve_key,
        {"kty": "OKP", "crv": "Ed25519", "alg": "Ed25519", "x": x},
    ]))
    .await;
    let site = Site::with(&[("me.yaml", &me(""))]);
    let served = issuer.serve(&site).await;
    let status = async |token: String| served.request("POST /flows/me").bearer_auth(token).ask().await.status;
    let encode = |part: Value| BASE64_URL_SAFE_NO_PAD.encode(part.to_string());
    let message = |header| format!("{}.{}", encode(header), encode(claims(json!({}))));

    for (id, expected) in [("zero", 200), ("padded", 200), ("encrypts", 401)] {
        let message = message(json!({"alg": "RS256", "kid": id}));
        let mut signature = [0; 256];
        rsa.sign(&RSA_PKCS1_SHA256, &SystemRandom::new(), message.as_bytes(), &mut signature).unwrap();
        assert_eq!(
            status(format!("{message}.{}", BASE64_URL_SAFE_NO_PAD.encode(signature))).await,
            expected,
            "{id}"
        );
    }
    assert_eq!(status(curve.token(json!({}))).await, 200);
    let message = message(json!({"alg": "EdDSA"}));
    let signature = BASE64_URL_SAFE_NO_PAD.encode(edwards.sign(message.as_bytes()));
    assert_eq!(status(format!("{message}.{signature}")).await, 200);
}

#[tokio::test]
async fn a_key_is_not_shared_across_issuers_sessions_or_users_with_no_subject() {
    let signer = Signer::new("one");
    let issuer = Issuer::with(json!([signer.public()])).await;
    let flow = |more: &str| {
        let jwt = JWT.replace("'https://id.example'", "['https://id.example', other]");
        format!("{jwt}\nsteps: {{a: {{call: work, with: a}}}}\n{more}")
    };
    let site = Site::with(&[
        ("mine.yaml", &flow("caller: ${request.claims.sub}\noutput: 1")),
        ("session.yaml", &flow("output: ${request.claims.sid}")),
        ("whole.yaml", &flow("output: ${request.claims}")),
        ("blind.yaml", &flow("output: 1")),
    ]);
    let served = issuer.serve(&site).await;
    let without_subject = |sub: Value, user: &str| {
        let mut claims = claims(json!({"uid": user}));
        claims["sub"] = sub;
        jsonwebtoken::encode(&Header::new(Algorithm::ES256), &claims, &signer.key).unwrap()
    };
    let cases = [
        ("mine", signer.token(json!({})), signer.token(json!({"iss": "other"})), 422),
        ("session", signer.token(json!({"sid": "a"})), signer.token(json!({"sid": "b"})), 422),
        ("whole", signer.token(json!({"sid": "a"})), signer.token(json!({"sid": "b"})), 200),
        ("blind", without_subject(Value::Null, "ann"), without_subject(Value::Null, "bo"), 422),
        ("blind", without_subject(json!(""), "ann"), without_subject(json!(""), "bo"), 422),
    ];
    for (key, (flow, first, second, expected)) in cases.into_iter().enumerate() {
        let call = || served.request(&format!("POST /flows/{flow}")).header("idempotency-key", key);
        assert_eq!(call().bearer_auth(first).ask().await.status, 200, "{flow}");
        assert_eq!(call().bearer_auth(second).ask().await.status, expected, "{flow}");
    }
}

#[tokio::test]
async fn a_stored_run_is_shown_only_for_its_flows_token() {
    let signer = Signer::new("one");
    let issuer = Issuer::with(json!([signer.public()])).await;
    let site = Site::with(&[("me.yaml", &me("background: true"))]);
    let served = issuer.serve(&site).await;
    let token = signer.token(json!({}));
    let accepted = served.request("POST /flows/me").bearer_auth(&token).ask().await;
    let show = || served.request(&format!("GET {}", accepted.header("location")));
    show().ask().await.is_problem(401, "invalid", "needs a bearer token");
    assert_eq!(show().bearer_auth(Signer::new("one").token(json!({}))).ask().await.status, 401);
    assert_eq!(show().bearer_auth(&token).ask().await.json["id"], accepted.json["id"]);
}

#[tokio::test]
async fn a_token_that_cannot_be_checked_gets_503() {
    let issuer = Issuer::with(json!("under maintenance")).await;
    let site = Site::with(&[("me.yaml", &me(""))]);
    let served = issuer.serve(&site).await;
    let answer =
        served.request("POST /flows/me").bearer_auth(Signer::new("one").token(json!({}))).ask().await;
    answer.is_problem(503, "rejected", "cannot be fetched");
    assert_eq!(site.backend.begun("me"), 0);
}

#[tokio::test]
async fn a_key_outlasts_a_refreshed_token_and_gives_no_user_anothers_answer() {
    let signer = Signer::new("one");
    let issuer = Issuer::with(json!([signer.public()])).await;
    let blind = format!("{JWT}\nsteps: {{a: {{call: work, with: blind}}}}\noutput: ${{steps.a}}");
    let site = Site::with(&[("blind.yaml", &blind), ("mine.yaml", &me("caller: ${request.claims.sub}"))]);
    let served = issuer.serve(&site).await;
    let call = async |flow: &str, changes| {
        let request = served.request(&format!("POST /flows/{flow}")).header("idempotency-key", "k");
        request.bearer_auth(signer.token(changes)).ask().await
    };
    let refreshed = json!({"exp": get_current_timestamp() + 7200, "jti": "2"});
    assert_eq!(call("blind", json!({})).await.json, 1);
    assert_eq!(call("blind", refreshed.clone()).await.json, 1);
    assert_eq!(call("blind", json!({"sub": "bo"})).await.status, 422);

    assert_eq!(call("mine", json!({})).await.json, json!(["ann", 1]));
    assert_eq!(call("mine", refreshed).await.json, json!(["ann", 1]));
    assert_eq!(call("mine", json!({"sub": "bo"})).await.json, json!(["bo", 2]));
}

#[tokio::test]
async fn a_token_cannot_be_got_round() {
    let outer = "{steps: {inner: {flow: _me.yaml}}, output: 1}";
    let refusal = async |text: &str, token: Option<&str>| {
        let site = Site::with(&[("flow.yaml", text), ("_me.yaml", &me(""))]);
        let mut builder = site.builder().loader(site.loader().env("URL", "http://127.0.0.1:1"));
        if let Some(token) = token {
            builder = builder.token(token);
        }
        builder.start().await.err().map(|error| error.to_string()).unwrap_or_default()
    };
    for (text, token, words) in [
        (outer, None, "would not be checked"),
        ("output: ${request.claims.sub}", None, "in a file without `jwt`"),
        (&me("schedule: {every: 1h}"), None, "have no token"),
        (&me("").replace(", audience: [shop, till]", ""), None, "needs `audience`"),
        (&me("").replace("[shop, till]", "''"), None, "`audience` comes out empty"),
        (&me("").replace("${env.URL}", "${request.headers.host}"), None, "only `env`"),
        (&me(""), Some("t0ken"), "cannot share"),
    ] {
        let refusal = refusal(text, token).await;
        assert!(refusal.contains(words), "{text}: {refusal}");
    }
    assert_eq!(refusal(&format!("{JWT}\nsteps: {{inner: {{flow: _me.yaml}}}}\noutput: 1"), None).await, "");

    let site = Site::with(&[("me.yaml", &me(""))]);
    let flow = site.loader().env("URL", "http://127.0.0.1:1").load(site.path("me.yaml")).unwrap();
    assert!(flow.run(&()).err().unwrap().to_string().contains("`FlowFile::authenticate`"));
    let store = site.store().open().await.unwrap();
    let refused = store.submit_file(&flow, &(), Submit::new()).await.unwrap_err();
    assert!(refused.to_string().contains("`FlowFile::authenticate`"));
}

#[tokio::test]
async fn the_openapi_document_asks_for_a_token_only_where_a_flow_needs_one() {
    let site = Site::with(&[("me.yaml", &me("")), QUICK]);
    let served = Issuer::with(json!([])).await.serve(&site).await;
    let document = served.admin("GET /openapi.json").ask().await.json;
    assert_eq!(document["components"]["securitySchemes"]["jwt"]["bearerFormat"], "JWT");
    assert_eq!(document["paths"]["/flows/me"]["post"]["security"], json!([{"jwt": []}]));
    let open = document["paths"]["/quick"]["get"].as_object().unwrap();
    assert!(!open.contains_key("security") && document.get("security").is_none());
}
