//! Makes the byte stream to a broker.

use std::io;
use std::net::SocketAddr;
use std::time::Duration;

use futures_util::future::select_ok;
use kafka_core::config::ClientConfig;
use kafka_core::{Error, Reason, Result};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::{TcpSocket, TcpStream, lookup_host};
use tokio::time::sleep;

use super::watermark::{Missing, Watermarked};
use super::{Endpoint, tls};

/// The head start that each of a name's addresses has on the next (RFC 8305).
const STAGGER: Duration = Duration::from_millis(250);

pub type Reading = Box<dyn AsyncRead + Send + Unpin>;
pub type Writing = Box<dyn AsyncWrite + Send + Sync + Unpin>;

pub async fn dial(endpoint: &Endpoint, missing: Missing) -> Result<(Reading, Writing)> {
    let unreachable = |cause: io::Error| Error::new(Reason::Unreachable, cause.to_string());
    let (reading, writing) = connect(endpoint).await.map_err(unreachable)?.into_split();
    let (peer, reading) = (reading.peer_addr(), Watermarked::new(reading, missing));
    Ok(match endpoint.credentials.stores.clone() {
        Some(stores) => {
            let stream = tokio::io::join(reading, writing);
            boxed(tokio::io::split(
                tls::secure(stream, peer, &endpoint.address.host, stores).await?,
            ))
        }
        None => boxed((reading, writing)),
    })
}

fn boxed(
    halves: (
        impl AsyncRead + Send + Unpin + 'static,
        impl AsyncWrite + Send + Sync + Unpin + 'static,
    ),
) -> (Reading, Writing) {
    (Box::new(halves.0), Box::new(halves.1))
}

/// Resolves the name anew each time, since a restarted broker may have another address.
async fn connect(Endpoint { address, config, .. }: &Endpoint) -> io::Result<TcpStream> {
    let ips = lookup_host((address.host.as_str(), address.port)).await?;
    let attempts: Vec<_> =
        ips.zip(0..).map(|(ip, turn)| Box::pin(attempt(ip, turn, config))).collect();
    if attempts.is_empty() {
        return Err(io::Error::other("the name has no address"));
    }
    Ok(select_ok(attempts).await?.0)
}

async fn attempt(ip: SocketAddr, turn: u32, config: &ClientConfig) -> io::Result<TcpStream> {
    if turn > 0 {
        sleep(STAGGER * turn).await;
    }
    let socket = if ip.is_ipv4() { TcpSocket::new_v4() } else { TcpSocket::new_v6() }?;
    socket.set_nodelay(true)?;
    socket.set_keepalive(true)?;
    if let Some(size) = config.send_buffer {
        socket.set_send_buffer_size(size)?;
    }
    if let Some(size) = config.receive_buffer {
        socket.set_recv_buffer_size(size)?;
    }
    socket.connect(ip).await
}
