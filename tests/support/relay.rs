//! A TCP proxy between Rollcall and the API server, which simulates network partitions and counts traffic.

use std::{
    io::{Read, Write},
    net::{Shutdown, TcpListener, TcpStream},
    sync::{
        Arc, Mutex,
        atomic::{AtomicUsize, Ordering::Relaxed},
    },
    thread,
};

/// A TCP proxy to the API server that can simulate a network partition.
pub struct Relay {
    pub url: String,
    connections: Arc<Connections>,
    traffic: Traffic,
}

/// The bytes that clients have sent, and those that they have received.
type Traffic = [Arc<AtomicUsize>; 2];

/// The open connections from clients, or `None` during a partition.
type Connections = Mutex<Option<Vec<TcpStream>>>;

impl Relay {
    /// Starts a relay to the API server at `url`.
    pub fn to(url: &str) -> Self {
        let target = url.trim_start_matches("https://").to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self {
            url: format!("https://{}", listener.local_addr().unwrap()),
            connections: Arc::new(Mutex::new(Some(Vec::new()))),
            traffic: Traffic::default(),
        };
        let traffic = relay.traffic.clone();
        let connections = relay.connections.clone();
        // No test waits for this thread or for those that it starts, so they may block forever.
        thread::spawn(move || accept_all(&listener, &target, &connections, &traffic));
        relay
    }

    /// The bytes that clients have sent so far, and those that they have received.
    pub fn traffic(&self) -> [usize; 2] {
        self.traffic.each_ref().map(|bytes| bytes.load(Relaxed))
    }

    /// Starts a partition: closes every connection, and leaves new ones unanswered.
    pub fn partition(&self) {
        for connection in self.connections.lock().unwrap().take().into_iter().flatten() {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }

    /// Ends the partition: forwards new connections again.
    pub fn heal(&self) {
        *self.connections.lock().unwrap() = Some(Vec::new());
    }
}

fn accept_all(listener: &TcpListener, target: &str, connections: &Connections, [sent, received]: &Traffic) {
    // During a partition, connections are accepted but never answered, as with a firewall that drops packets.
    let mut unanswered = Vec::new();
    for client in listener.incoming().flatten() {
        if let Some(open) = connections.lock().unwrap().as_mut()
            && let Ok(server) = TcpStream::connect(target)
        {
            forward(&client, &server, sent.clone());
            forward(&server, &client, received.clone());
            open.push(client);
        } else {
            unanswered.push(client);
        }
    }
}

/// Copies in the background until either side ends, and then closes `to`.
fn forward(from: &TcpStream, to: &TcpStream, count: Arc<AtomicUsize>) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    let _ = to.set_nodelay(true);
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(length @ 1..) = from.read(&mut buffer)
            && to.write_all(&buffer[..length]).is_ok()
        {
            count.fetch_add(length, Relaxed);
        }
        let _ = to.shutdown(Shutdown::Both);
    });
}
