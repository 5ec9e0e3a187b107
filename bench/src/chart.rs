//! The ratios as bars, on a scale where twice as good and twice as bad are equally long.

use std::fmt::Write;

use crate::measure::Figure;

/// A figure's key, its words, and whether more of it is better.
const ROWS: [(&str, &str, bool); 13] = [
    ("chain_cpu_vs_handwritten", "chain, against hand-written Tokio", false),
    ("fan_cpu_vs_handwritten", "fan, against hand-written Tokio", false),
    ("policy_cpu_vs_handwritten", "fan with policies, against the same", false),
    ("task_cpu_vs_spawn", "tasks, against tokio::spawn", false),
    ("fan_cpu_vs_jdk", "fan, against CompletableFuture", false),
    ("fan_cpu_vs_dagx", "fan, against dagx", false),
    ("http_rps_vs_bare_hyper", "server, against bare hyper", true),
    ("http_rps_vs_nginx_lua", "server, against nginx with Lua", true),
    ("http_rps_vs_handwritten_tuned", "server, against tuned axum", true),
    ("http_rps_vs_handwritten", "server, against plain axum", true),
    ("http_rps_vs_node", "server, against Node", true),
    ("durable_runs_vs_commit_limit", "stored runs, against single commits", true),
    ("stored_rps_vs_dbos", "stored orders, against DBOS", true),
];
const EVEN: f64 = 420.0;
const DOUBLING: f64 = 75.0;
const ROW: usize = 30;

pub fn draw(figures: &[Figure]) -> String {
    let rows = Vec::from_iter(ROWS.iter().filter_map(|&(key, words, more_is_better)| {
        Some((figures.iter().find(|figure| figure.key == key)?, words, more_is_better))
    }));
    let height = (rows.len() + 2) * ROW;
    let mut svg = format!(
        r##"<svg xmlns="http://www.w3.org/2000/svg" viewBox="0 0 900 {height}" font-family="sans-serif" font-size="13">
<rect width="900" height="{height}" fill="#fff"/>
<text x="{0}" y="22" text-anchor="end" fill="#555">← stepweave is slower</text>
<text x="{1}" y="22" fill="#555">stepweave is faster →</text>
<path d="M{EVEN} 10V{height}" stroke="#555"/>
"##,
        EVEN - 10.0,
        EVEN + 10.0
    );
    for (row, (figure, words, more_is_better)) in rows.into_iter().enumerate() {
        let place = |ratio: f64| EVEN + ratio.log2() * if more_is_better { DOUBLING } else { -DOUBLING };
        let (y, end, (lowest, highest)) = ((row + 1) * ROW + 20, place(figure.median()), figure.spread());
        let (colour, unit) = (
            if end < EVEN { "#d9822b" } else { "#2b7bb9" },
            if more_is_better { "the rate" } else { "the CPU" },
        );
        let (left, width, top, text) = (end.min(EVEN), (end - EVEN).abs(), y - 9, y + 4);
        let (from, to, ratio) = (place(lowest), place(highest), figure.median());
        let label = from.max(to).max(EVEN) + 8.0;
        writeln!(
            svg,
            r##"<text x="10" y="{text}">{words}</text><rect x="{left:.0}" y="{top}" width="{width:.0}" height="18" fill="{colour}"/><path d="M{from:.0} {y}H{to:.0}" stroke="#222"/><text x="{label:.0}" y="{text}">{ratio:.2} × {unit}</text>"##
        )
        .expect("a string takes any text");
    }
    svg + "</svg>\n"
}
