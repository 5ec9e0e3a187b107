//! Measures stepweave beside its peers, in turn on one machine, and checks every answer.

mod chart;
mod durable;
mod fan_out;
mod http;
mod hung_backend;
mod java;
mod measure;
mod nginx;
mod policies;
mod programs;
mod server;
mod small_graphs;
mod soak;
mod stored;
mod strain;
mod tasks;
mod waiting;
mod work;
mod wrk;

use std::path::PathBuf;
use std::time::Duration;

use clap::{Parser, Subcommand};

use crate::measure::{Effort, Figure};

type Group = fn(Effort) -> Vec<Figure>;

/// Memory comes first, while nothing has been freed, and telemetry last, since it cannot be turned off again.
const GROUPS: [(&str, Group); 12] = [
    ("memory", strain::memory),
    ("graphs", small_graphs::beside_handwritten),
    ("policies", policies::compare),
    ("peers", small_graphs::beside_peers),
    ("tasks", tasks::compare),
    ("fan-out", fan_out::compare),
    ("lateness", strain::lateness),
    ("hung", hung_backend::compare),
    ("durable", durable::compare),
    ("stored", stored::compare),
    ("http", http::compare),
    ("telemetry", small_graphs::observed),
];

/// Measures stepweave beside its peers. Run it through `bench/run`
#[derive(Parser)]
#[command(args_conflicts_with_subcommands = true)]
struct Options {
    /// Fewer and shorter rounds
    #[arg(long)]
    quick: bool,
    /// Print one object, with each figure's median
    #[arg(long)]
    json: bool,
    /// Measure only these
    #[arg(long, value_delimiter = ',', value_parser = GROUPS.map(|(name, _)| name))]
    only: Vec<String>,
    /// Draw the ratios in this SVG file
    #[arg(long)]
    chart: Option<PathBuf>,
    /// Soak the server for this long instead. Run it through `bench/soak`
    #[arg(long, value_name = "SECONDS", exclusive = true, value_parser = clap::value_parser!(u64).range(30..))]
    soak: Option<u64>,
    #[command(subcommand)]
    command: Option<Command>,
}

#[derive(Subcommand)]
enum Command {
    /// Measures runs that wait or loop instead. Run it through `bench/waiting`. A size of 0 leaves that part out
    Waiting {
        /// How many approvals are parked
        #[arg(long, default_value_t = 1_000_000)]
        parked: usize,
        /// How many timers come due in an outage
        #[arg(long, default_value_t = 100_000)]
        timers: usize,
        /// How many records of 1.4 KB are synced
        #[arg(long, default_value_t = 1_000_000)]
        records: usize,
    },
}

fn main() -> std::io::Result<()> {
    let Options { quick, json, only, chart, soak, command } = Options::parse();
    if let Some(Command::Waiting { parked, timers, records }) = command {
        waiting::measure(&waiting::Sizes { parked, timers, records });
        return Ok(());
    }
    if let Some(seconds) = soak {
        soak::soak(Duration::from_secs(seconds));
        return Ok(());
    }
    let effort = if quick { Effort::QUICK } else { Effort::FULL };
    let (mut figures, is_wanted) =
        (Vec::new(), |name: &str| only.is_empty() || only.iter().any(|own| own == name));
    if !json {
        println!("{}", Figure::HEADINGS);
    }
    for figure in GROUPS.iter().filter(|(name, _)| is_wanted(name)).flat_map(|(_, group)| group(effort)) {
        if !json {
            println!("{figure}");
        }
        figures.push(figure);
    }
    if json {
        let medians = figures.iter().map(|figure| (figure.key.clone(), figure.median().into()));
        println!("{}", serde_json::Value::Object(medians.collect()));
    }
    chart.map_or(Ok(()), |path| std::fs::write(path, chart::draw(&figures)))
}
