//! The parts that every page has: its head, its navigation bar and the headings of its sections.

use std::time::SystemTime;

use axum::http::StatusCode;
use axum::response::{Html, IntoResponse, Response};
use maud::{DOCTYPE, Markup, PreEscaped, Render, html};
use stepweave_draw::html::{STYLE, untrusted};

use super::cells::time_of_day;
use crate::state::ServerState;

const TABS: [(&str, &str); 2] = [("Overview", "/"), ("Stored runs", "/runs")];

#[must_use]
pub struct Page {
    title: String,
    content: Markup,
    status: StatusCode,
    /// The address of the tab that is marked as open.
    tab: &'static str,
    answer: Option<Answer>,
    is_snapshot: bool,
}

/// What a page adds when it answers an action.
struct Answer {
    /// The address at which the page can be fetched without the action.
    address: String,
    notice: Markup,
}

impl Page {
    pub fn new(title: impl Into<String>, content: Markup) -> Self {
        Self {
            title: title.into(),
            content,
            status: StatusCode::OK,
            tab: "",
            answer: None,
            is_snapshot: false,
        }
    }

    pub fn status(self, status: StatusCode) -> Self {
        Self { status, ..self }
    }

    pub fn tab(self, tab: &'static str) -> Self {
        Self { tab, ..self }
    }

    /// Puts a notice above the page, which stays while the rest is refreshed from `address`.
    pub fn after_action(self, address: String, notice: Markup) -> Self {
        Self { answer: Some(Answer { address, notice }), ..self }
    }

    /// Keeps the content as it was drawn. It must say for itself when that was.
    pub fn snapshot(self) -> Self {
        Self { is_snapshot: true, ..self }
    }

    pub async fn render(self, state: &ServerState) -> Response {
        let as_of = time_of_day(SystemTime::now());
        let navigation = navigation(state, self.tab, &as_of).await;
        let page = html! {
            (DOCTYPE)
            html lang="en" {
                head {
                    meta charset="utf-8";
                    meta name="viewport" content="width=device-width, initial-scale=1";
                    link rel="icon" href="data:,";
                    title { (untrusted(&self.title)) " · stepweave" }
                    style { (PreEscaped(STYLE)) (PreEscaped(include_str!("style.css"))) }
                    script type="module" src="/live.js" {}
                }
                body {
                    a.skip href="#content" { "Skip to the content" }
                    p #offline role="alert" hidden {}
                    div #page data-as-of=(as_of) data-address=[self.answer.as_ref().map(|answer| &answer.address)] {
                        (navigation)
                        main #content data-still[self.is_snapshot] {
                            div #notice role="status" data-still { @if let Some(answer) = &self.answer { (answer.notice) } }
                            (self.content)
                        }
                    }
                }
            }
        };
        (self.status, Html(page.into_string())).into_response()
    }
}

async fn navigation(state: &ServerState, open_tab: &str, as_of: &str) -> Markup {
    let is_ready = state.readiness().await.is_ok();
    html! {
        nav {
            span.brand { "stepweave" }
            span.tabs {
                @for (title, address) in TABS { a href=(address) aria-current=[(address == open_tab).then_some("page")] { (title) } }
            }
            form.search role="search" action="/search" {
                input #search type="search" name="q" required placeholder="Key, request id or run id"
                    aria-label="Find a run by its key, its request id or the first digits of its id" aria-keyshortcuts="/"
                    autocomplete="off" autocapitalize="off" spellcheck="false";
                button.secondary { "Find" }
            }
            span.facts {
                span #readiness.colored.good[is_ready].bad[!is_ready] { @if is_ready { "✓ ready" } @else { "✕ not ready" } }
                span #in-flight { (state.admission.in_flight()) " of " (state.limits.requests) " in flight" }
                span #as-of { (as_of) }
            }
        }
    }
}

/// The `id` also tells the script that this is the same section after a refresh.
pub fn section(id: &str, title: &str, remark: impl Render, content: Markup) -> Markup {
    html! {
        section id=(id) {
            div.heading { h2 { (title) } p.legend { (remark) } }
            div.panel { (content) }
        }
    }
}
