//! A network fault between Rollcall and the API server.

use std::{
    io::copy,
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

/// A TCP relay to the API server that can be cut.
pub struct Relay {
    pub url: String,
    connections: Arc<Connections>,
}

/// The open connections from clients, or `None` while the relay is cut.
type Connections = Mutex<Option<Vec<TcpStream>>>;

impl Relay {
    /// Starts a relay to the API server at `url`.
    pub fn to(url: &str) -> Self {
        let target = url.trim_start_matches("https://").to_owned();
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let relay = Self {
            url: format!("https://{}", listener.local_addr().unwrap()),
            connections: Arc::new(Mutex::new(Some(Vec::new()))),
        };
        let connections = relay.connections.clone();
        // No test waits for this thread or for those that it starts, so they may block for ever.
        thread::spawn(move || accept_all(&listener, &target, &connections));
        relay
    }

    /// Closes every connection, and leaves new ones unanswered.
    pub fn cut(&self) {
        for connection in self.connections.lock().unwrap().take().into_iter().flatten() {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }

    /// Lets new connections through again.
    pub fn mend(&self) {
        *self.connections.lock().unwrap() = Some(Vec::new());
    }
}

fn accept_all(listener: &TcpListener, target: &str, connections: &Connections) {
    // While it is cut, connections are taken and never answered, as behind a firewall that drops packets.
    let mut unanswered = Vec::new();
    for client in listener.incoming().flatten() {
        if let Some(open) = connections.lock().unwrap().as_mut()
            && let Ok(server) = TcpStream::connect(target)
        {
            forward(&client, &server);
            forward(&server, &client);
            open.push(client);
        } else {
            unanswered.push(client);
        }
    }
}

/// Copies in the background until either side ends, and then closes `to`.
fn forward(from: &TcpStream, to: &TcpStream) {
    let mut from = from.try_clone().unwrap();
    let mut to = to.try_clone().unwrap();
    thread::spawn(move || {
        let _ = copy(&mut from, &mut to);
        let _ = to.shutdown(Shutdown::Both);
    });
}
