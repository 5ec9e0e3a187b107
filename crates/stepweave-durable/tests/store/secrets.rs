//! What must not be on disk, against a backend that echoes its credentials.

use std::fs;
use std::path::{Path, PathBuf};
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};

use serde_json::{Value, json};
use stepweave::RunId;
use stepweave_durable::unstable::testing::{CommitHook, with_commit_hook};
use stepweave_durable::{RunStatus, Store, StoredRun, Submit};
use stepweave_file::Loader;

use crate::shop::{Fault, Shop};
use crate::support::*;

const API_KEY: &str = "sk-live-7f3a9c1e5b";
const TOKEN: &str = "caller-token-0d4e8a";
const COOKIE: &str = "session-5c1b77";

const FLOW: &str = "
deadline: 1h
sequential: true
input: {sku: string}
forward_headers: [authorization]
steps:
  lock:
    post: ${env.SHOP_URL}/locks
    headers: {x-api-key: '${env.API_KEY}'}
    undo:
      delete: ${env.SHOP_URL}/locks/${key}
      headers: {x-api-key: '${env.API_KEY}'}
  create:
    post: ${env.SHOP_URL}/orders
    headers: {x-api-key: '${env.API_KEY}', x-from-lock: '${steps.lock.tokens[1]}'}
    pass_status: [401]
    retry: 2
output:
  key: ${steps.lock.seen[1]}
";

fn holds(folder: &Path, secret: &str) -> bool {
    let files = fs::read_dir(folder).unwrap().filter_map(|entry| fs::read(entry.unwrap().path()).ok());
    files.into_iter().any(|bytes| String::from_utf8_lossy(&bytes).contains(secret))
}

/// Looks for secrets after every commit.
struct Search(PathBuf, &'static [&'static str], Arc<AtomicBool>);

impl CommitHook for Search {
    fn after(&mut self) {
        self.2.fetch_or(self.1.iter().any(|secret| holds(&self.0, secret)), Ordering::SeqCst);
    }
}

async fn start(store: &Store, loader: &Loader) -> RunId {
    let submit = with_headers(&[("authorization", &format!("Bearer {TOKEN}")), ("cookie", COOKIE)]);
    store.submit_file(&load(loader, FLOW), &teapot(), submit.key("cart")).await.unwrap()
}

#[track_caller]
fn assert_tells_no_secret(run: &StoredRun) {
    let told = format!("{run:?} {}", serde_json::to_string(run.report().unwrap()).unwrap());
    assert!(told.contains("***") && !told.contains(API_KEY) && !told.contains(TOKEN), "{told}");
}

#[cfg(unix)]
#[tokio::test]
async fn only_its_owner_can_read_a_store_even_one_that_was_copied_here() {
    use std::os::unix::fs::PermissionsExt;

    let place = Place::new();
    for _ in 0..2 {
        let store = place.open(&order(&Shop::default())).await;
        store.run().await;
        let files = fs::read_dir(place.folder()).unwrap();
        let modes = files.map(|file| file.unwrap().metadata().unwrap().permissions().mode() & 0o777);
        assert_eq!(Vec::from_iter(modes), [0o600, 0o600]);
        crash(&store).await;
        fs::set_permissions(place.path(), fs::Permissions::from_mode(0o644)).unwrap();
    }
}

#[tokio::test]
async fn a_credential_is_never_on_disk_and_yet_a_resumed_run_has_what_was_made_of_it() {
    for value in [API_KEY.to_owned(), format!("Token {API_KEY}")] {
        let (place, shop, found) = (Place::new(), Shop::default(), Arc::<AtomicBool>::default());
        let loader = loader_for(&shop).await.env("API_KEY", &value);
        let open = async || {
            let builder =
                with_commit_hook(place.builder(), Search(place.folder(), &[API_KEY], Arc::clone(&found)));
            builder.loader(&loader).open().await.unwrap()
        };
        let store = open().await;
        shop.hold("create");
        let id = start(&store, &loader).await;
        shop.receives("create", 1).await;
        crash(&store).await;

        shop.release("create");
        assert_eq!(ended(&open().await, id).await.output::<Value>(), Ok(json!({"key": value})));
        assert_eq!(shop.calls_of("create")[1].headers["x-from-lock"], API_KEY);
        assert!(!found.load(Ordering::SeqCst), "with `{value}`");
    }
}

#[tokio::test]
async fn bytes_are_bytes_again_after_a_crash_and_keep_no_credential_on_disk() {
    let text = r#"
deadline: 1h
sequential: true
steps:
  made: {value: {file: ["${hex.decode('ff0000') + bytes(env.API_KEY)}"], text: /wAA, bytes: {value: {text: true}}}}
  each: {for_each: "${[b'x']}", value: "${item}"}
  create: {post: '${env.SHOP_URL}/orders', retry: 2}
  kinds: {value: "${[steps.made.file[0], steps.made.text, steps.each[0]].map(x, type(x))}"}
output: ["${steps.kinds}", "${steps.made.file[0]}"]
"#;
    // The base64 of the key's first 15 bytes.
    const IN_BASE64: &str = "c2stbGl2ZS03ZjNhOWMx";
    let (place, shop, found) = (Place::new(), Shop::default(), Arc::<AtomicBool>::default());
    let loader = loader_for(&shop).await.env("API_KEY", API_KEY);
    let open = async || {
        let search = Search(place.folder(), &[API_KEY, IN_BASE64], Arc::clone(&found));
        with_commit_hook(place.builder(), search).loader(&loader).open().await.unwrap()
    };
    let store = open().await;
    shop.hold("create");
    let id = store.submit_file(&load(&loader, text), &(), Submit::new()).await.unwrap();
    shop.receives("create", 1).await;
    crash(&store).await;

    shop.release("create");
    let expected = json!([["bytes", "string", "bytes"], format!("/wAA{IN_BASE64}ZTVi")]);
    assert_eq!(ended(&open().await, id).await.output::<Value>(), Ok(expected));
    assert!(!found.load(Ordering::SeqCst));
}

#[tokio::test]
async fn a_rotated_credential_stops_no_run_and_is_not_shown_to_whoever_knew_the_old_one() {
    let text = "
deadline: 1h
sequential: true
input: {sku: string}
steps:
  own: {value: 'Token ${env.API_KEY}'}
  create: {post: '${env.SHOP_URL}/orders', headers: {x-own: '${steps.own}', x-given: '${input.sku}'}, retry: 2}
output: ${input.sku}
";
    for (sku, sent) in [("teapot", ["Token sk-live-rotated", "teapot"]), (API_KEY, ["Token ***", "***"])] {
        let (place, shop) = (Place::new(), Shop::default());
        let loader = loader_for(&shop).await.env("API_KEY", API_KEY);
        let store = place.open_for(&loader).await;
        shop.hold("create");
        let id = store.submit_file(&load(&loader, text), &json!({"sku": sku}), Submit::new()).await.unwrap();
        shop.receives("create", 1).await;
        crash(&store).await;
        assert!(!holds(&place.folder(), API_KEY));

        shop.release("create");
        let store = place.open_for(&loader.env("API_KEY", "sk-live-rotated")).await;
        assert_eq!(ended(&store, id).await.output::<String>().unwrap(), sent[1]);
        assert_eq!(["x-own", "x-given"].map(|name| shop.calls_of("create")[1].headers[name].clone()), sent);
    }
}

#[tokio::test]
async fn a_password_in_a_url_and_a_variable_that_is_sent_as_a_credential_are_never_on_disk() {
    let text = "
input: {sku: string}
steps:
  lock: {post: '${env.SHOP_URL}/locks', headers: {authorization: 'Bearer ${env.PARTNER}'}}
output: ['${steps.lock.tokens[0]}', '${env.DATABASE}']
";
    let (place, shop) = (Place::new(), Shop::default());
    let loader = loader_for(&shop)
        .await
        .env("PARTNER", TOKEN)
        .env("DATABASE", format!("postgres://app:{API_KEY}@db/shop"));
    let store = place.open_for(&loader).await;
    let id = ended(&store, start_file(&store, &load(&loader, text)).await).await.id;
    crash(&store).await;
    assert!(!holds(&place.folder(), TOKEN) && !holds(&place.folder(), API_KEY));

    let moved = loader.env("DATABASE", format!("postgres://reader:{API_KEY}@replica/shop"));
    let output = ended(&place.open_for(&moved).await, id).await.output::<Value>();
    assert_eq!(output, Ok(json!([TOKEN, format!("postgres://app:{API_KEY}@db/shop")])));
}

#[tokio::test]
async fn forwarded_headers_are_kept_for_as_long_as_the_run_owes_anything_and_no_longer() {
    let (place, shop) = (Place::new(), Shop::default());
    let loader = loader_for(&shop).await.env("API_KEY", API_KEY);
    let store = place.open_for(&loader).await;
    shop.fail("create", Fault::Refuses(401));
    shop.fail("undo lock", Fault::Refuses(403));
    let stuck = ended(&store, start(&store, &loader).await).await;
    assert_eq!(stuck.status, RunStatus::Stuck);
    assert_tells_no_secret(&stuck);
    crash(&store).await;
    let on_disk = || [TOKEN, API_KEY, COOKIE].map(|secret| holds(&place.folder(), secret));
    assert_eq!(on_disk(), [true, false, false]);

    shop.mend("undo lock");
    let store = place.open_for(&loader).await;
    store.retry(stuck.id).await.unwrap();
    let failed = ended(&store, stuck.id).await;
    assert_eq!(failed.status, RunStatus::Failed);
    assert_tells_no_secret(&failed);
    assert_eq!(shop.calls_of("undo lock")[1].headers["authorization"], format!("Bearer {TOKEN}"));
    crash(&store).await;
    assert_eq!(on_disk(), [false; 3]);
}

#[tokio::test]
async fn forwarded_headers_leave_the_log_of_a_store_that_is_never_left_in_peace() {
    for is_written_to in [false, true] {
        let (place, shop) = (Place::new(), Shop::default());
        let loader = loader_for(&shop).await.env("API_KEY", API_KEY);
        let store = place.open_for(&loader).await;
        shop.hold("create");
        let id = start(&store, &loader).await;
        assert!(holds(&place.folder(), TOKEN));
        shop.release("create");
        ended(&store, id).await;

        let idle = load(&loader, "input: {sku: string}\nsteps:\n  only: {value: 1}");
        eventually(async || {
            store.health().await.unwrap();
            if is_written_to {
                start_file(&store, &idle).await;
                // Too few to fill the log, which would also overwrite it.
                tokio::time::sleep(std::time::Duration::from_millis(700)).await;
            }
            !holds(&place.folder(), TOKEN)
        })
        .await;
    }
}

#[tokio::test]
async fn a_discarded_run_keeps_no_headers() {
    let (place, shop) = (Place::new(), Shop::default());
    let loader = loader_for(&shop).await.env("API_KEY", API_KEY);
    let store = place.open_for(&loader).await;
    shop.fail("create", Fault::Refuses(401));
    shop.fail("undo lock", Fault::Refuses(403));
    store.discard(ended(&store, start(&store, &loader).await).await.id).await.unwrap();
    crash(&store).await;
    assert!(!holds(&place.folder(), TOKEN));
}

#[tokio::test]
async fn a_run_cancelled_in_the_queue_keeps_no_headers() {
    let (place, shop) = (Place::new(), Shop::default());
    let loader = loader_for(&shop).await.env("API_KEY", API_KEY);
    let store = place.builder().loader(&loader).in_flight(1).open().await.unwrap();
    shop.hold("lock");
    start_file(&store, &load(&loader, FLOW)).await;
    store.cancel(start(&store, &loader).await).await.unwrap();
    crash(&store).await;
    assert!(!holds(&place.folder(), TOKEN));
}

#[tokio::test]
async fn a_credential_that_is_a_word_is_kept_out_of_what_the_file_makes_of_it() {
    let text = "
input: {sku: string}
steps: {header: {value: 'Token ${env.API_KEY}'}, url: {value: '${env.DATABASE}'}}
output: ['${env.API_KEY}', '${env.DATABASE}']
";
    let (place, database) = (Place::new(), "postgres://app:marmalade@db");
    let loader = Loader::new().env("API_KEY", "swordfish").env("DATABASE", database);
    let (found, file) = (Arc::<AtomicBool>::default(), load(&loader, text));
    let words = Search(place.folder(), &["swordfish", "marmalade"], Arc::clone(&found));
    let store = with_commit_hook(place.builder(), words).loader(&loader).open().await.unwrap();
    let run = ended(&store, start_file(&store, &file).await).await;
    assert_eq!(run.output::<Value>(), Ok(json!(["swordfish", database])));
    assert!(!found.load(Ordering::SeqCst));
}

#[tokio::test]
async fn a_credential_in_a_signal_is_never_stored_and_its_value_is_erased_at_the_end() {
    const WAITS: &str = "
input: {sku: string}
steps:
  token: {wait: {signal: token}, timeout: 1d}
  use: {post: '${env.SHOP_URL}/use', headers: {x-api-key: '${env.API_KEY}', x-sent: '${steps.token.key}'}}
output: {}
";
    let (place, shop, is_found) = (Place::new(), Shop::default(), Arc::<AtomicBool>::default());
    let loader = loader_for(&shop).await.env("API_KEY", API_KEY);
    let search = Search(place.folder(), &[API_KEY], Arc::clone(&is_found));
    let store = with_commit_hook(place.builder(), search).loader(&loader).open().await.unwrap();
    let id = start_file(&store, &load(&loader, WAITS)).await;
    store.signal_json(id, "token", &json!({"key": API_KEY, "cookie": COOKIE}).to_string()).await.unwrap();
    assert_eq!(ended(&store, id).await.status, RunStatus::Succeeded);
    assert_eq!(shop.calls_of("use")[0].headers["x-sent"], API_KEY);
    crash(&store).await;
    assert!(!is_found.load(Ordering::SeqCst) && !holds(&place.folder(), COOKIE));
}
