//! Keeps every event, and every span when it closes, with its fields and the spans around it.

use std::collections::BTreeMap;
use std::fmt::Debug;
use std::sync::{Mutex, Once};

use tracing::field::{Field, Visit};
use tracing::{Event, Subscriber, span};
use tracing_subscriber::layer::{Context, Layer};
use tracing_subscriber::prelude::*;
use tracing_subscriber::registry::{LookupSpan, Scope};

#[derive(Clone, Default, Debug)]
pub struct Captured {
    /// The spans around it, and a span itself, by the names that they are exported under.
    pub place: String,
    pub fields: BTreeMap<&'static str, String>,
}

impl Captured {
    pub fn show(&self, names: &[&str]) -> String {
        names.iter().filter_map(|name| self.fields.get(name).cloned()).collect::<Vec<_>>().join(" | ")
    }
}

impl Visit for Captured {
    fn record_str(&mut self, field: &Field, value: &str) {
        self.fields.insert(field.name(), value.into());
    }

    fn record_debug(&mut self, field: &Field, value: &dyn Debug) {
        self.record_str(field, &format!("{value:?}"));
    }
}

static EVENTS: Mutex<Vec<Captured>> = Mutex::new(Vec::new());
static SPANS: Mutex<Vec<Captured>> = Mutex::new(Vec::new());

struct Capture;

fn place<S: for<'a> LookupSpan<'a>>(scope: Option<Scope<'_, S>>) -> String {
    let names = scope.into_iter().flat_map(Scope::from_root).map(|span| {
        let shown = span.extensions().get::<Captured>().unwrap().fields.get("otel.name").cloned();
        shown.unwrap_or_else(|| span.name().into())
    });
    names.collect::<Vec<_>>().join(" > ")
}

impl<S: Subscriber + for<'a> LookupSpan<'a>> Layer<S> for Capture {
    fn on_new_span(&self, attributes: &span::Attributes<'_>, id: &span::Id, cx: Context<'_, S>) {
        let mut captured = Captured::default();
        attributes.record(&mut captured);
        cx.span(id).unwrap().extensions_mut().insert(captured);
    }

    fn on_record(&self, id: &span::Id, values: &span::Record<'_>, cx: Context<'_, S>) {
        values.record(cx.span(id).unwrap().extensions_mut().get_mut::<Captured>().unwrap());
    }

    fn on_close(&self, id: span::Id, cx: Context<'_, S>) {
        let fields = cx.span(&id).unwrap().extensions().get::<Captured>().unwrap().fields.clone();
        SPANS.lock().unwrap().push(Captured { place: place(cx.span_scope(&id)), fields });
    }

    fn on_event(&self, event: &Event<'_>, cx: Context<'_, S>) {
        let mut captured = Captured { place: place(cx.event_scope(event)), ..Captured::default() };
        captured.fields.insert("level", event.metadata().level().to_string());
        event.record(&mut captured);
        EVENTS.lock().unwrap().push(captured);
    }
}

pub fn install() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        tracing_subscriber::registry().with(Capture).init();
        // Another test may have reached a call site just now, and cached that nobody listens.
        tracing::callsite::rebuild_interest_cache();
    });
}

pub fn events_in(outermost: &str) -> Vec<Captured> {
    within(&EVENTS, outermost)
}

pub fn spans_in(outermost: &str) -> Vec<Captured> {
    within(&SPANS, outermost)
}

fn within(all: &Mutex<Vec<Captured>>, outermost: &str) -> Vec<Captured> {
    all.lock()
        .unwrap()
        .iter()
        .filter(|one| one.place.split(" > ").next() == Some(outermost))
        .cloned()
        .collect()
}
