//! Chromium, driven through WebDriver.

use std::os::unix::fs::MetadataExt;
use std::os::unix::process::CommandExt;
use std::path::Path;
use std::process::Stdio;
use std::time::Duration;

use base64::prelude::{BASE64_STANDARD, Engine};
use serde_json::{Value, json};

use crate::daemon::*;
use crate::support::Workdir;

pub const TAB: &str = "\u{e004}";
pub const ENTER: &str = "\u{e007}";
/// A page of the dashboard refreshes at once when it comes into view.
const ASK_FOR_REFRESH: &str = "document.dispatchEvent(new Event('visibilitychange'));";
const POLL_INTERVAL: Duration = Duration::from_millis(50);
/// Only a test that is failing waits this long.
const TIMEOUT: Duration = Duration::from_secs(30);
const MAX_TABS: usize = 60;

/// With these, it reaches nothing but loopback.
pub fn chromium_flags(workdir: &Workdir) -> Vec<String> {
    let flags = [
        "--headless",
        "--disable-gpu",
        "--disable-quic",
        "--disable-sync",
        "--disable-background-networking",
        "--disable-component-update",
        "--no-first-run",
        "--no-proxy-server",
        "--host-resolver-rules=MAP * ~NOTFOUND, EXCLUDE 127.0.0.1",
        "--window-size=1400,1000",
        &format!("--user-data-dir={}", workdir.path("profile").display()),
    ];
    // It will not start as root otherwise.
    let as_root = (workdir.path("").metadata().unwrap().uid() == 0).then_some("--no-sandbox");
    flags.into_iter().chain(as_root).map(String::from).collect()
}

pub struct Browser {
    driver: Daemon,
    session: String,
    _profile: Workdir,
}

impl Browser {
    pub async fn open() -> Self {
        let (mut command, profile) = (std::process::Command::new("chromedriver"), Workdir::with(&[]));
        command.arg("--port=0").stdout(Stdio::piped()).stderr(Stdio::piped()).process_group(0);
        let driver = Daemon::start(command.into());
        let port = driver.says("started successfully on port ").await;
        let session = format!("http://127.0.0.1:{}/session", port.trim_end_matches('.'));
        let wanted = json!({"goog:chromeOptions": {"args": chromium_flags(&profile)}, "goog:loggingPrefs": {"browser": "ALL"}});
        let mut browser = Self { driver, session, _profile: profile };
        let begun = browser.command("", json!({"capabilities": {"alwaysMatch": wanted}})).await.unwrap();
        browser.session += &format!("/{}", begun["sessionId"].as_str().unwrap());
        browser
    }

    pub async fn visit(&self, url: &str) {
        self.command("/url", json!({"url": url})).await.unwrap();
    }

    pub async fn evaluate(&self, script: &str) -> Value {
        self.command("/execute/sync", json!({"script": script, "args": []})).await.unwrap_or_default()
    }

    /// The element's text, or nothing if there is no such element.
    pub async fn text(&self, selector: &str) -> String {
        let text =
            self.evaluate(&format!("return document.querySelector({})?.innerText", json!(selector))).await;
        Vec::from_iter(text.as_str().unwrap_or_default().split_whitespace()).join(" ")
    }

    pub async fn count(&self, selector: &str) -> u64 {
        self.evaluate(&format!("return document.querySelectorAll({}).length", json!(selector)))
            .await
            .as_u64()
            .unwrap()
    }

    /// Waits until the element is there with these words, without loading the page again. The page is asked to refresh
    /// meanwhile, which saves waiting for its timer.
    pub async fn shows(&self, selector: &str, words: &str) {
        self.wait_for(selector, words, ASK_FOR_REFRESH).await;
    }

    /// Like `shows`, but leaves the page to refresh in its own time.
    pub async fn comes_to_show(&self, selector: &str, words: &str) {
        self.wait_for(selector, words, "").await;
    }

    async fn wait_for(&self, selector: &str, words: &str, meanwhile: &str) {
        let waiting = async {
            while !self.text(selector).await.contains(words) {
                self.evaluate(meanwhile).await;
                tokio::time::sleep(POLL_INTERVAL).await;
            }
        };
        if tokio::time::timeout(TIMEOUT, waiting).await.is_err() {
            panic!("no `{words}` in `{selector}` of: {}", self.text("body").await);
        }
    }

    /// Returns once the page has been fetched again, and updated.
    pub async fn refresh(&self) {
        let script = format!(
            "const [done] = arguments, parse = DOMParser.prototype.parseFromString;
            DOMParser.prototype.parseFromString = function (...text) {{
                DOMParser.prototype.parseFromString = parse;
                setTimeout(done);
                return parse.apply(this, text);
            }};
            {ASK_FOR_REFRESH}"
        );
        // The first may have been under way already.
        for _ in 0..2 {
            self.command("/execute/async", json!({"script": script, "args": []})).await.unwrap();
        }
    }

    /// The element may go between finding it and clicking it, or may not have come yet.
    pub async fn click(&self, selector: &str) {
        println!("clicking `{selector}`");
        let click = async || {
            let found = self.command("/element", json!({"using": "css selector", "value": selector})).await?;
            let id = found.as_object().unwrap().values().next().unwrap().as_str().unwrap();
            self.command(&format!("/element/{id}/click"), json!({})).await
        };
        eventually(async || click().await.is_ok()).await;
    }

    /// Presses each of these keys.
    pub async fn press(&self, keys: &str) {
        let strokes =
            keys.chars().flat_map(|key| ["keyDown", "keyUp"].map(|kind| json!({"type": kind, "value": key})));
        let keyboard = json!({"type": "key", "id": "keyboard", "actions": Vec::from_iter(strokes)});
        self.command("/actions", json!({"actions": [keyboard]})).await.unwrap();
    }

    /// Presses Tab until such an element has the focus.
    pub async fn tab_to(&self, selector: &str) {
        for _ in 0..MAX_TABS {
            self.press(TAB).await;
            if self.count(&format!(":is({selector}):focus")).await == 1 {
                return;
            }
        }
        panic!("the keyboard does not reach `{selector}`");
    }

    /// Shows pages as a phone does, or else as a desktop.
    pub async fn use_phone(&self, is_phone: bool) {
        let (width, height) = if is_phone { (390, 844) } else { (1400, 900) };
        let screen = json!({"width": width, "height": height, "deviceScaleFactor": 1, "mobile": is_phone});
        self.devtools("Emulation.setDeviceMetricsOverride", screen).await;
    }

    pub async fn use_dark_theme(&self, is_dark: bool) {
        let theme = json!({"name": "prefers-color-scheme", "value": if is_dark { "dark" } else { "light" }});
        self.devtools("Emulation.setEmulatedMedia", json!({"features": [theme]})).await;
    }

    async fn devtools(&self, command: &str, parameters: Value) -> Value {
        self.command("/goog/cdp/execute", json!({"cmd": command, "params": parameters})).await.unwrap()
    }

    pub async fn complaints(&self) -> Value {
        self.command("/se/log", json!({"type": "browser"})).await.unwrap()
    }

    /// Saves a picture of the whole page in `target/tmp`, for people to look at.
    pub async fn screenshot(&self, name: &str) {
        let size = self
            .evaluate("return [innerWidth, document.documentElement.getBoundingClientRect().height]")
            .await;
        let clip = json!({"x": 0, "y": 0, "width": size[0], "height": size[1], "scale": 1});
        let picture = self
            .devtools("Page.captureScreenshot", json!({"captureBeyondViewport": true, "clip": clip}))
            .await;
        let picture = BASE64_STANDARD.decode(picture["data"].as_str().unwrap()).unwrap();
        std::fs::write(Path::new(env!("CARGO_TARGET_TMPDIR")).join(format!("dashboard-{name}.png")), picture)
            .unwrap();
    }

    pub async fn command(&self, path: &str, body: Value) -> Result<Value, Value> {
        let (status, mut answer) =
            ask(client().post(format!("{}{path}", self.session)).body(body.to_string())).await;
        if status == 200 { Ok(answer["value"].take()) } else { Err(answer) }
    }
}

/// The driver leads a process group, which holds its Chromium too.
impl Drop for Browser {
    fn drop(&mut self) {
        let kill = format!("kill -KILL -{}", self.driver.child.id().unwrap());
        std::process::Command::new("sh").args(["-c", &kill]).status().unwrap();
    }
}
