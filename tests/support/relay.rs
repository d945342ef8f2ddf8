use std::{
    io::copy,
    net::{Shutdown, TcpListener, TcpStream},
    sync::{Arc, Mutex},
    thread,
};

/// A TCP relay to the API server that can be cut.
pub struct Relay {
    pub url: String,
    /// The open connections, or `None` while it is cut.
    state: Arc<Mutex<Option<Vec<TcpStream>>>>,
}

impl Relay {
    pub fn to(url: &str) -> Self {
        let (listener, target) =
            (TcpListener::bind("127.0.0.1:0").unwrap(), url.trim_start_matches("https://").to_owned());
        let relay = Self {
            url: format!("https://{}", listener.local_addr().unwrap()),
            state: Arc::new(Mutex::new(Some(Vec::new()))),
        };
        let state = relay.state.clone();
        thread::spawn(move || {
            // While it is cut, connections are taken and never answered, as behind a firewall that drops packets.
            let mut unanswered = Vec::new();
            for client in listener.incoming().flatten() {
                let mut state = state.lock().unwrap();
                let Some((open, server)) = state.as_mut().zip(TcpStream::connect(&target).ok()) else {
                    unanswered.push(client);
                    continue;
                };
                for (mut from, mut to) in [(&client, &server), (&server, &client)]
                    .map(|(from, to)| (from.try_clone().unwrap(), to.try_clone().unwrap()))
                {
                    thread::spawn(move || (copy(&mut from, &mut to), to.shutdown(Shutdown::Both)));
                }
                open.push(client);
            }
        });
        relay
    }

    pub fn cut(&self) {
        for connection in self.state.lock().unwrap().take().into_iter().flatten() {
            let _ = connection.shutdown(Shutdown::Both);
        }
    }

    pub fn mend(&self) {
        *self.state.lock().unwrap() = Some(Vec::new());
    }
}
