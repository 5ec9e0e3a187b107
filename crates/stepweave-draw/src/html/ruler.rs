//! The labels above a waterfall's bars, and the lines or bands behind them.

use std::time::Duration;

use maud::{Markup, html};

use crate::axis::{Axis, Part};
use crate::text::format_duration;

const MAX_TICKS: u32 = 7;
/// A part of the axis that is narrower than these shares of it gets no band, or no label.
const MIN_BAND: f64 = 0.002;
const MIN_LABEL: f64 = 0.07;

pub struct Ruler {
    pub labels: Markup,
    /// The CSS `background` of each row's bars.
    pub background: String,
}

impl Ruler {
    pub fn new(axis: &Axis) -> Self {
        match &axis.parts[..] {
            [whole] => Self::with_ticks(whole.length()),
            parts => Self::with_bands(parts),
        }
    }

    fn with_ticks(total: Duration) -> Self {
        let percent = |time: Duration| 100.0 * time.div_duration_f64(total);
        let tick = tick_spacing(total);
        let ticks = (0..MAX_TICKS).map(|count| tick * count).take_while(|&at| percent(at) < 90.0);
        Self {
            labels: html! {
                @for at in ticks { span.tick style=(format!("left:{:.3}%", percent(at))) { (tick_label(at)) } }
            },
            background: format!(
                "linear-gradient(90deg,var(--border) 1px,transparent 0) 0 0/{:.3}% 100%",
                percent(tick)
            ),
        }
    }

    /// Each part has a scale of its own, so it is labelled with its length.
    fn with_bands(parts: &[Part]) -> Self {
        let width = |part: &Part| part.span.end - part.span.start;
        let mut stops = String::from("transparent 0 0");
        for Part { span, .. } in parts.iter().filter(|part| part.is_shortened && width(part) >= MIN_BAND) {
            let (start, end) = (100.0 * span.start, 100.0 * span.end);
            stops +=
                &format!(",transparent {start:.3}%,var(--band) {start:.3}% {end:.3}%,transparent {end:.3}%");
        }
        let labels = html! {
            @for part in parts.iter().filter(|part| width(part) >= MIN_LABEL) {
                span.part.shortened[part.is_shortened]
                    style=(format!("left:{:.3}%;width:{:.3}%", 100.0 * part.span.start, 100.0 * width(part))) {
                    (format_duration(part.length()))
                }
            }
        };
        Self { labels, background: format!("linear-gradient(90deg,{stops})") }
    }
}

/// The shortest round duration for which the ticks cover the run.
fn tick_spacing(total: Duration) -> Duration {
    let decades = |unit: Duration| {
        (0..7).flat_map(move |power| [1, 2, 5].map(|first| unit * first * 10_u32.pow(power)))
    };
    let clock = [10, 20, 30, 60, 120, 300, 600, 1800, 3600, 7200, 21_600, 43_200].map(Duration::from_secs);
    let mut round =
        decades(Duration::from_micros(1)).chain(clock).chain(decades(Duration::from_secs(86_400)));
    round.find(|&tick| tick * MAX_TICKS >= total).unwrap_or(total)
}

fn tick_label(at: Duration) -> String {
    let whole =
        |unit: u64| at.subsec_nanos() == 0 && at.as_secs() >= unit && at.as_secs().is_multiple_of(unit);
    match at.as_micros() as f64 {
        0.0 => "0".into(),
        _ if whole(86_400) => format!("{} d", at.as_secs() / 86_400),
        _ if whole(3600) => format!("{} h", at.as_secs() / 3600),
        _ if whole(60) => format!("{} min", at.as_secs() / 60),
        micros if micros < 1e6 => format!("{} ms", micros / 1e3),
        micros => format!("{} s", micros / 1e6),
    }
}
