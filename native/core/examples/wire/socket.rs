//! A blocking socket that speaks the versions without tagged fields.

use std::io::{IoSlice, Read, Write};
use std::mem::take;
use std::net::TcpStream;

use bytes::Bytes;
use kafka_protocol::messages::{ApiKey, RequestHeader};
use kafka_protocol::protocol::{Decodable, Encodable};

use crate::Outcome;

pub struct Socket {
    stream: TcpStream,
    /// The last response. The next reuses its memory, if nothing else holds it by then.
    frame: Bytes,
}

impl Socket {
    pub fn open(server: &str) -> Outcome<Self> {
        let stream = TcpStream::connect(server)?;
        stream.set_nodelay(true)?;
        Ok(Self { stream, frame: Bytes::new() })
    }

    pub fn call<R: Decodable>(
        &mut self,
        key: ApiKey,
        version: i16,
        request: &impl Encodable,
    ) -> Outcome<R> {
        let mut body = Vec::new();
        request.encode(&mut body, version)?;
        self.send(key, version, &[&body])?;
        self.receive(version)
    }

    pub fn send(&mut self, key: ApiKey, version: i16, body: &[&[u8]]) -> Outcome<()> {
        let mut header = Vec::new();
        RequestHeader::default()
            .with_request_api_key(key as i16)
            .with_request_api_version(version)
            .encode(&mut header, 1)?;
        let length = header.len() + body.iter().map(|piece| piece.len()).sum::<usize>();
        let length = (length as u32).to_be_bytes();
        let head = [&length[..], &header];
        let mut pieces = Vec::from_iter(head.iter().chain(body).map(|piece| IoSlice::new(piece)));
        let mut rest = &mut pieces[..];
        while !rest.is_empty() {
            let written = self.stream.write_vectored(rest)?;
            IoSlice::advance_slices(&mut rest, written);
        }
        Ok(())
    }

    pub fn receive<R: Decodable>(&mut self, version: i16) -> Outcome<R> {
        let (mut length, mut buffer) = ([0; 4], Vec::from(take(&mut self.frame)));
        self.stream.read_exact(&mut length)?;
        buffer.resize(u32::from_be_bytes(length) as usize, 0);
        self.stream.read_exact(&mut buffer)?;
        self.frame = buffer.into();
        Ok(R::decode(&mut self.frame.slice(4..), version)?)
    }
}
