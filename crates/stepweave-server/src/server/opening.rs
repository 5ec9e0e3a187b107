//! Answers on the admin address while the store is being opened, so that a supervisor sees that the process is alive.

use std::time::Duration;

use axum::Router;
use axum::extract::Request;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use hyper::service::Service;
use hyper_util::service::TowerToHyperService;
use tokio::net::TcpListener;
use tokio::sync::watch;
use tokio::time::timeout;

use super::{FLUSH_TIMEOUT, MIN_CONNECTIONS};
use crate::connection::handler_of;
use crate::listener::{Audience, Listener};

/// Most stores open within this time, so a readiness check waits for that long before it fails.
const READINESS_WAIT: Duration = Duration::from_millis(500);

/// The admin address before the store is open. It answers the health checks, and makes other requests wait.
pub struct Opening {
    listener: Listener,
    router: watch::Sender<Option<Router>>,
}

impl Opening {
    pub fn begin(socket: TcpListener, read_timeout: Duration) -> Self {
        let (router, receiver) = watch::channel(None);
        let front = Router::new().fallback(move |request| forward(receiver.clone(), request));
        Self {
            listener: Listener::spawn(
                socket,
                handler_of(front),
                Audience::Operators,
                MIN_CONNECTIONS,
                read_timeout,
            ),
            router,
        }
    }

    /// Hands every request to the admin address's own router, also on connections that are open already.
    pub fn end(self, router: Router) -> Listener {
        self.router.send_replace(Some(router));
        self.listener
    }

    /// Fails the requests that wait, and frees the address.
    pub async fn abandon(self) {
        drop(self.router);
        let _ = timeout(FLUSH_TIMEOUT, self.listener.close()).await;
    }
}

async fn forward(mut router: watch::Receiver<Option<Router>>, request: Request) -> Response {
    let max_wait = match request.uri().path() {
        "/healthz" if router.borrow().is_none() => return "ok\n".into_response(),
        "/readyz" => READINESS_WAIT,
        _ => Duration::MAX,
    };
    let opened = async { router.wait_for(Option::is_some).await.ok()?.clone() };
    match timeout(max_wait, opened).await {
        Ok(Some(router)) => TowerToHyperService::new(router).call(request).await.into_response(),
        _ => (StatusCode::SERVICE_UNAVAILABLE, "the store is not open\n").into_response(),
    }
}
