//! Reads back what the library logs and counts.

use std::collections::BTreeMap;
use std::io;
use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, LazyLock, Mutex, Once};

use metrics::{Counter, Gauge, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder, SharedString, Unit};
use tracing_subscriber::registry::{LookupSpan, Registry};

static LOG: Mutex<Vec<u8>> = Mutex::new(Vec::new());

struct LogWriter;

impl io::Write for LogWriter {
    fn write(&mut self, bytes: &[u8]) -> io::Result<usize> {
        LOG.lock().unwrap().extend(bytes);
        Ok(bytes.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}

/// The subscriber is global, since only that one reaches other threads.
pub fn keep_logs() {
    static INSTALL: Once = Once::new();
    INSTALL.call_once(|| {
        tracing_subscriber::fmt().with_writer(|| LogWriter).init();
        // Another test may have reached a log line just now, and cached that nobody listens.
        tracing::callsite::rebuild_interest_cache();
    });
}

/// The lines that mention `text`, which should be one that no other test logs.
pub fn logged(text: &str) -> Vec<String> {
    let log = String::from_utf8(LOG.lock().unwrap().clone()).unwrap();
    log.lines().filter(|line| line.contains(text)).map(str::to_owned).collect()
}

/// The outermost, as the library's own are inside it.
pub fn current_span() -> Option<&'static str> {
    tracing::Span::current().with_subscriber(|(id, subscriber)| {
        Some(subscriber.downcast_ref::<Registry>()?.span(id)?.scope().last()?.name())
    })?
}

/// Metrics by keys such as `name{label=value}`.
#[derive(Default)]
pub struct Metrics {
    cells: Mutex<BTreeMap<String, Arc<AtomicU64>>>,
    samples: Mutex<BTreeMap<String, Arc<Samples>>>,
    lookups: Mutex<Vec<String>>,
}

#[derive(Default)]
struct Samples(Mutex<Vec<f64>>);

impl HistogramFn for Samples {
    fn record(&self, value: f64) {
        self.0.lock().unwrap().push(value);
    }
}

impl Metrics {
    /// The global recorder. Tests share it, so each needs names of its own.
    pub fn global() -> &'static Self {
        static GLOBAL: LazyLock<&Metrics> = LazyLock::new(|| {
            let metrics = &*Box::leak(Box::<Metrics>::default());
            assert!(metrics::set_global_recorder(metrics).is_ok());
            metrics
        });
        *GLOBAL
    }

    pub fn counter(&self, key: &str) -> u64 {
        let cell = self.cells.lock().unwrap().get(key).cloned();
        cell.unwrap_or_else(|| panic!("there is no {key}")).load(Ordering::SeqCst)
    }

    pub fn gauge(&self, key: &str) -> f64 {
        f64::from_bits(self.counter(key))
    }

    /// Each counter and histogram whose key has `text` in it, a line each.
    pub fn lines(&self, text: &str) -> Vec<String> {
        let (cells, samples) = (self.cells.lock().unwrap(), self.samples.lock().unwrap());
        let counters = cells.iter().map(|(key, cell)| format!("{key} {cell:?}"));
        let histograms =
            samples.iter().map(|(key, samples)| format!("{key} {:?}", samples.0.lock().unwrap()));
        counters.chain(histograms).filter(|line| line.contains(text)).collect()
    }

    /// How often a handle was asked for.
    pub fn lookups(&self, text: &str) -> usize {
        self.lookups.lock().unwrap().iter().filter(|key| key.contains(text)).count()
    }

    fn look_up<T: Default>(&self, map: &Mutex<BTreeMap<String, Arc<T>>>, key: &Key) -> Arc<T> {
        let labels: Vec<_> = key.labels().map(|label| format!("{}={}", label.key(), label.value())).collect();
        let key = format!("{}{{{}}}", key.name(), labels.join(","));
        self.lookups.lock().unwrap().push(key.clone());
        Arc::clone(map.lock().unwrap().entry(key).or_default())
    }
}

impl Recorder for Metrics {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.look_up::<AtomicU64>(&self.cells, key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.look_up::<AtomicU64>(&self.cells, key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(self.look_up::<Samples>(&self.samples, key))
    }
}
