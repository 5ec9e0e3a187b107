//! The alerts at the top of a page: a store that cannot be written or read, and files that do not load.

use maud::{Markup, html};
use stepweave_durable::StoreError;

use super::cells::{relative, text};
use crate::state::ServerState;

/// `store_error` is what came of reading the store for this page, if that failed.
pub async fn alerts(state: &ServerState, store_error: Option<&StoreError>) -> Markup {
    html! {
        @if let Err(not_ready) = state.readiness().await {
            p.finding.bad #not-ready { strong { "Not ready: " } (text(&not_ready.reason)) }
        }
        @if let Some(error) = store_error {
            p.finding.bad #store-error { strong { "Stored runs cannot be shown: " } (text(&error.to_string())) }
        }
        @if let Some(failure) = state.catalog.failure() {
            div.finding.bad #reload-error {
                strong { "The last reload failed, " (relative(failure.at)) ". " }
                "The flows that were loaded " (relative(state.catalog.current().loaded_at)) " are still being served."
                pre tabindex="0" { (failure.error) }
            }
        }
    }
}
