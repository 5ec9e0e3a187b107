//! `stepweave serve`.

use std::time::Duration;

use stepweave_draw::text::counted;
use stepweave_durable::{Store, StoreBuilder};
use stepweave_file::Loader;
use stepweave_server::unstable::command::routes;
use stepweave_server::{Server, ServerBuilder};

use crate::args::ServeArgs;
use crate::exit::{CommandError, Exit};
use crate::signals::{Signal, Signals};
use crate::telemetry::metrics;
use crate::terminal::table;
use crate::{env, resources, stderr};

pub async fn serve(args: ServeArgs) -> Result<Exit, CommandError> {
    let signals = Signals::all()?;
    let memory = args.memory.budget();
    tokio::spawn(resources::return_memory_under_pressure(memory.clone()));
    let mut builder = Server::builder(&args.dir, store(&args)?)
        .loader(Loader::new().limits(args.limits.limits()).memory(&memory))
        .listen(&args.listen)
        .admin(&args.admin)
        .max_requests(args.max_requests.get())
        .max_body_size(args.max_body_size)
        .read_timeout(args.read_timeout)
        .watch(!args.no_watch);
    let origins = args.cors.iter().map(|origin| origin.trim()).filter(|origin| !origin.is_empty());
    for origin in origins {
        builder = builder.cors(origin);
    }
    if let Some(token) = env::token("STEPWEAVE_TOKEN") {
        builder = builder.token(token);
    }
    if let Some(token) = env::token("STEPWEAVE_ADMIN_TOKEN") {
        builder = builder.admin_token(token);
    }
    let server = start(builder).await?;
    stderr::info(banner(&server));
    until_stopped(server, signals, args.shutdown_delay, args.grace).await;
    Ok(Exit::Done)
}

fn store(args: &ServeArgs) -> Result<StoreBuilder, CommandError> {
    let location = args.store.to_string_lossy();
    // No error repeats the address, since it may hold a password.
    let store = match location.split_once("://") {
        None => Store::sqlite(&args.store),
        Some((scheme, _)) if scheme.eq_ignore_ascii_case("temporal") => on_temporal(&location)?,
        Some((scheme, _)) => {
            return Err(CommandError::refused(format!(
                "--store takes a file's path or temporal://HOST:PORT/NAMESPACE; there is no `{scheme}` store"
            )));
        }
    };
    let store = store.in_flight(args.max_running.get()).backlog(args.max_backlog);
    Ok(match args.retention {
        Some(retention) => store.retention(retention),
        None => store,
    })
}

#[cfg(feature = "temporal")]
fn on_temporal(address: &str) -> Result<StoreBuilder, CommandError> {
    Ok(stepweave_temporal::Temporal::at(address).store())
}

#[cfg(not(feature = "temporal"))]
fn on_temporal(_: &str) -> Result<StoreBuilder, CommandError> {
    Err(CommandError::refused(
        "this build has no `temporal` store. In stepweave's sources, install one that has with\n  \
         cargo install --locked --path crates/stepweave-cli --features temporal",
    ))
}

/// Starts the server, with metrics.
pub async fn start(builder: ServerBuilder) -> Result<Server, CommandError> {
    resources::raise_open_files_limit();
    let recorder =
        metrics::install().map_err(|error| CommandError::refused(format!("cannot keep metrics: {error}")))?;
    stderr::never_block();
    Ok(builder.metrics(move || recorder.render()).start().await?)
}

/// The table of routes and the two addresses, to print once the server has started.
pub fn banner(server: &Server) -> String {
    let flows = routes(server);
    let count = counted(flows.len(), "flow");
    let mut rows = vec![["FLOW", "ROUTE"].map(String::from)];
    rows.extend(flows.into_iter().map(|served| [served.flow, served.route]));
    let address = server.address();
    let admin = server.admin_address();
    format!("{}\nServing {count} at http://{address}\nThe dashboard is at http://{admin}\n", table(&rows))
}

/// Reloads at each SIGHUP. At another signal it fails readiness for `delay`, and then shuts down within `grace`.
pub async fn until_stopped(server: Server, mut signals: Signals, delay: Duration, grace: Duration) {
    while signals.next().await == Signal::Hangup {
        // The server logs whether the reload succeeded.
        let _ = server.reload().await;
    }
    server.withdraw();
    stderr::info("Shutting down. Press Ctrl-C again to leave at once.\n");
    tokio::spawn(signals.exit_at_next("requests were cut off; the next start resumes stored runs"));
    tokio::time::sleep(delay).await;
    server.shutdown(grace).await;
}
