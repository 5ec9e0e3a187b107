//! Keeps the server under load, with bad backends, bad clients and reloads, and sees that nothing grows.

mod approvals;
mod backend;
mod clients;
mod metrics;

use std::io::{BufRead, BufReader};
use std::path::Path;
use std::process::{Command, Stdio};
use std::time::Duration;

use tokio::time::sleep;

use self::clients::Load;
use self::metrics::Metrics;
use crate::measure::runtime;
use crate::programs::{BOTH_CORES, Running, example, memory};
use crate::server::Server;

const PAGE: &str = include_str!("flows/page.yaml");
/// Served only during the load, as a server with a schedule is never at rest.
const SCHEDULED: &str = "sync.yaml";
const FILES: [(&str, &str); 5] = [
    ("page.yaml", PAGE),
    ("approval.yaml", include_str!("flows/approval.yaml")),
    ("decision.yaml", include_str!("flows/decision.yaml")),
    ("_sync-page.yaml", include_str!("flows/_sync-page.yaml")),
    ("_services.yaml", include_str!("flows/_services.yaml")),
];
/// Each of these must come up in every period after the first.
const ANSWERS: [&str; 5] =
    ["page 200", "order 200", "approval approved", "approval returned early", "approval timed out"];
/// What is kept up to a limit must reach that limit during the warm-up, or it would look like a leak. The reports that
/// the dashboard has shown are kept for ten minutes, in a share of `--max-memory`.
const SMALL_LIMITS: [&str; 6] = ["--retention", "10s", "--max-reply-size", "256KiB", "--max-memory", "64MiB"];
/// The first is the warm-up, and the second is what the last is compared with.
const PERIODS: u32 = 5;
const SAMPLE_EVERY: Duration = Duration::from_millis(500);
const ALLOWED_GROWTH: f64 = 1.15;
/// Longer than a reload and the scheduled flow's deadline take.
const SETTLING: Duration = Duration::from_secs(15);

/// The median of each, over a period.
struct Held {
    mib: f64,
    descriptors: f64,
    threads: f64,
}

pub fn soak(time: Duration) {
    let (folder, runtime) = (tempfile::tempdir().expect("there is a temporary folder"), runtime(1));
    write(folder.path(), "order.yaml", &example("order.yaml"));
    for (name, text) in FILES {
        write(folder.path(), name, text);
    }
    let mut serve = Server::stepweave(BOTH_CORES, folder.path());
    serve.env("SHOP_URL", runtime.block_on(backend::serve())).stderr(Stdio::piped());
    let mut server = Running::start(serve.args(SMALL_LIMITS));
    let mut log = BufReader::new(server.0.stderr.take().expect("it is piped")).lines().map_while(Result::ok);
    let [url, admin] = [(); 2].map(|()| {
        log.find_map(|line| Some(line[line.find("http://")?..].to_owned())).expect("the server starts")
    });
    let is_news = |line: &String| line.contains("panicked") || line.contains("reloaded");
    let news = std::thread::spawn(move || Vec::from_iter(log.filter(is_news)));

    let process = server.0.id().to_string();
    let threads_before = runtime.block_on(threads_at_rest(&process));
    write(folder.path(), SCHEDULED, include_str!("flows/sync.yaml"));
    let periods = runtime.block_on(async {
        let (load, mut periods) = (Load::start(&url, &admin), Vec::new());
        let read_metrics = async || Metrics(clients::fetch(&format!("{admin}/metrics")).await);
        let mut metrics = Metrics::default();
        println!("Seconds    MiB  Descriptors  Threads  Answers");
        for period in 1..=PERIODS {
            let held = watch(&process, folder.path(), time / PERIODS).await;
            let (Held { mib, descriptors, threads }, answers) = (&held, load.take_answers());
            let seconds = (time * period / PERIODS).as_secs();
            println!("{seconds:7} {mib:6.1} {descriptors:12} {threads:8}  {answers:?}");
            let earlier = std::mem::replace(&mut metrics, read_metrics().await);
            if period > 1 {
                for answer in ANSWERS {
                    assert!(answers.contains_key(answer), "there is no `{answer}`");
                }
                metrics.assert_progress_since(&earlier);
            }
            periods.push(held);
        }
        load.stop().await;
        std::fs::remove_file(folder.path().join(SCHEDULED)).expect("the folder can be written");
        write(folder.path(), "page.yaml", PAGE);
        sleep(SETTLING).await;
        read_metrics().await.assert_no_slot_is_held();
        metrics.print_counters();
        periods
    });
    let threads_after = runtime.block_on(threads_at_rest(&process));
    println!("At rest, {threads_before} threads before the load, and {threads_after} after it.");
    assert!(Command::new("kill").arg(&process).status().is_ok_and(|status| status.success()));
    assert!(server.0.wait().is_ok_and(|status| status.success()), "the server did not stop cleanly");
    let news = news.join().expect("its log can be read");
    assert_eq!(news.iter().find(|line| line.contains("panicked")), None);
    let reloads = news.iter().filter(|line| line.contains("were reloaded")).count();
    println!("{reloads} reloads, and {} that were refused.", news.len() - reloads);
    // Three changes in five are good.
    assert!(reloads as u64 >= time.as_secs() / 5, "it does not reload");
    assert!(news.len() > reloads, "no broken file is refused");
    // The thread that frees large values starts on first use, and stays.
    assert!(threads_after <= threads_before + 1.0, "threads outlast the load");
    let (early, last) = (&periods[1], &periods[periods.len() - 1]);
    assert!(last.mib <= early.mib * ALLOWED_GROWTH, "memory grows");
    assert!(last.descriptors <= early.descriptors * ALLOWED_GROWTH, "descriptors grow");
    println!("Nothing grew, and the server stopped cleanly.");
}

/// The fewest in three seconds. Under load, the count only tells how much blocking work has happened to overlap.
async fn threads_at_rest(process: &str) -> f64 {
    let mut fewest = f64::INFINITY;
    for _ in 0..6 {
        sleep(SAMPLE_EVERY).await;
        fewest = fewest.min(memory(process, "Threads"));
    }
    fewest
}

/// Meanwhile it changes the page every two seconds: to another pool size, or to something broken.
async fn watch(process: &str, folder: &Path, time: Duration) -> Held {
    let mut samples = [const { Vec::new() }; 3];
    for sample in 0..time.div_duration_f64(SAMPLE_EVERY).ceil() as usize {
        if sample % 4 == 0 {
            let page = PAGE.replace("limit: 200", &format!("limit: {}", rand::random_range(100..200)));
            write(folder, "page.yaml", [&page, "", &page, "steps: [", &page][sample / 4 % 5]);
        }
        sleep(SAMPLE_EVERY).await;
        let descriptors = std::fs::read_dir(format!("/proc/{process}/fd")).expect("it is running").count();
        let now = [memory(process, "VmRSS") / 1024.0, descriptors as f64, memory(process, "Threads")];
        samples.iter_mut().zip(now).for_each(|(samples, now)| samples.push(now));
    }
    let [mib, descriptors, threads] = samples.map(|mut samples| {
        samples.sort_by(f64::total_cmp);
        samples[samples.len() / 2]
    });
    Held { mib, descriptors, threads }
}

/// Renames the file into place, since the server lets one that is written in place rest for up to 3 s.
fn write(folder: &Path, name: &str, text: &str) {
    let draft = folder.join("draft");
    std::fs::write(&draft, text).expect("the folder can be written");
    std::fs::rename(draft, folder.join(name)).expect("the folder can be written");
}
