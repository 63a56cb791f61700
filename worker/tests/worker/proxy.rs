//! Forwards connections on loopback, and records what passes.

use std::{
    sync::{Arc, Mutex},
    time::Duration,
};

use tokio::{
    io::{AsyncReadExt, AsyncWriteExt},
    net::{
        TcpListener, TcpStream,
        tcp::{OwnedReadHalf, OwnedWriteHalf},
    },
    task::JoinSet,
    time::sleep,
};

/// Dropping it cuts its connections.
pub struct Proxy {
    pub address: String,
    seen: Arc<Mutex<Vec<u8>>>,
    _task: JoinSet<()>,
}

impl Proxy {
    /// `delay` is added to each piece that it forwards.
    pub async fn new(target: &str, delay: Duration) -> Proxy {
        let listener = TcpListener::bind("127.0.0.1:0").await.unwrap();
        let (address, seen) = (listener.local_addr().unwrap().to_string(), Arc::<Mutex<_>>::default());
        let (target, record, mut task) = (target.to_owned(), seen.clone(), JoinSet::new());
        task.spawn(async move {
            let mut directions = JoinSet::new();
            while let Ok((near, _)) = listener.accept().await {
                let (near, far) = (near.into_split(), TcpStream::connect(&target).await.unwrap().into_split());
                directions.spawn(forward(near.0, far.1, delay, record.clone()));
                directions.spawn(forward(far.0, near.1, delay, record.clone()));
            }
        });
        Proxy { address, seen, _task: task }
    }

    pub fn saw(&self, bytes: &[u8]) -> bool {
        self.seen.lock().unwrap().windows(bytes.len()).any(|window| window == bytes)
    }
}

async fn forward(mut from: OwnedReadHalf, mut to: OwnedWriteHalf, delay: Duration, seen: Arc<Mutex<Vec<u8>>>) {
    let mut buffer = vec![0; 1 << 20];
    while let Ok(len @ 1..) = from.read(&mut buffer).await {
        seen.lock().unwrap().extend_from_slice(&buffer[..len]);
        sleep(delay).await;
        if to.write_all(&buffer[..len]).await.is_err() {
            return;
        }
    }
}
