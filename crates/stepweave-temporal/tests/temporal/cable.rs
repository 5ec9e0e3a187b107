//! A connection to Temporal that a test can stall or cut.

use futures_util::TryFutureExt;
use stepweave::Flow;
use stepweave_temporal::Temporal;
use tokio::net::{TcpListener, TcpStream};
use tokio::sync::watch;

use crate::support::*;
use crate::{KEY, server, task_queue};

/// A way to Temporal.
pub struct Cable {
    address: String,
    pub state: watch::Sender<State>,
}

#[derive(Clone, Copy, PartialEq)]
pub enum State {
    Whole,
    /// What is on its way arrives once it is whole again.
    Stalled,
    /// Temporal sees its connections close, and the process hears nothing.
    Cut,
}

impl Cable {
    pub async fn to(place: &Place) -> Self {
        let (listener, (state, cut)) =
            (TcpListener::bind("127.0.0.1:0").await.unwrap(), watch::channel(State::Whole));
        let address =
            format!("temporal://{}/default?task_queue={}", listener.local_addr().unwrap(), task_queue(place));
        tokio::spawn(async move {
            while let Ok((mut near, _)) = listener.accept().await {
                let mut cut = cut.clone();
                tokio::spawn(async move {
                    let mut far = TcpStream::connect(server()).await.unwrap();
                    loop {
                        let now = tokio::select! {
                            biased;
                            Ok(now) = cut.wait_for(|now| *now != State::Whole).map_ok(|now| *now) => now,
                            _ = tokio::io::copy_bidirectional(&mut near, &mut far) => return,
                        };
                        if now == State::Cut {
                            drop(far);
                            return drop(cut.wait_for(|now| *now == State::Whole).await);
                        }
                        drop(cut.wait_for(|now| *now == State::Whole).await);
                    }
                });
            }
        });
        Self { address, state }
    }

    pub async fn open(&self, flow: &Flow<String, u64>) -> Opened {
        Opened::new(Temporal::at(&self.address).encryption_key(KEY).store(), flow).await
    }
}
