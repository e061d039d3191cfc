//! Puts TLS on a socket.

use std::io;
use std::net::SocketAddr;
use std::sync::Arc;

use kafka_core::security::tls::explain;
use kafka_core::wire::{self, Request};
use kafka_core::{Error, Reason, Result};
use kafka_protocol::messages::ApiVersionsRequest;
use rustls::pki_types::ServerName;
use tokio::io::{AsyncRead, AsyncReadExt, AsyncWrite, AsyncWriteExt, BufReader};
use tokio::net::TcpStream;
use tokio_rustls::TlsConnector;
use tokio_rustls::client::TlsStream;

use crate::off_thread;
use crate::security::Stores;

/// Left alone, rustls reads 4 KiB at a time, and the system calls cost more than the cipher.
const READ_BUFFER_BYTES: usize = 64 << 10;

pub async fn secure<S: AsyncRead + AsyncWrite + Unpin>(
    stream: S,
    peer: io::Result<SocketAddr>,
    host: &str,
    stores: Arc<Stores>,
) -> Result<TlsStream<BufReader<S>>> {
    let name = ServerName::try_from(host.to_owned())
        .map_err(|_| Error::new(Reason::Tls, "TLS does not allow this host name"))?;
    let connector = TlsConnector::from(off_thread(move || stores.load()).await?);
    let stream = BufReader::with_capacity(READ_BUFFER_BYTES, stream);
    let cause = match connector.connect(name, stream).await {
        Ok(stream) => return Ok(stream),
        Err(cause) => cause,
    };
    if let Some(error) = refusal(&cause) {
        return Err(error);
    }
    // A plain port just hangs up, but so does a proxy in front of a broker that is down.
    Err(match async { answers_in_the_clear(TcpStream::connect(peer?).await?).await }.await {
        Ok(true) => Error::new(
            Reason::Tls,
            "this port does not speak TLS; set security.protocol to PLAINTEXT or SASL_PLAINTEXT, \
             or use the broker's TLS port",
        ),
        _ => Error::new(Reason::Unreachable, format!("the TLS handshake was cut off: {cause}")),
    })
}

/// The failure of a handshake, if that is the cause. In TLS 1.3 the broker's refusal of a client
/// certificate comes only with the first read.
pub fn refusal(cause: &io::Error) -> Option<Error> {
    cause.get_ref()?.downcast_ref().map(explain)
}

/// Asks for the API versions, which says nothing about the client, and then hangs up.
async fn answers_in_the_clear(mut stream: TcpStream) -> io::Result<bool> {
    const ID: i32 = 1;
    let request = Request::new(0, &ApiVersionsRequest::default());
    let frame = request.and_then(|it| it.into_frame(ID, &wire::text("")));
    stream.write_all(&frame.map_err(io::Error::other)?.concat()).await?;
    let _length = stream.read_i32().await?;
    Ok(stream.read_i32().await? == ID)
}
