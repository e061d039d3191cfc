//! Encodes requests and decodes responses.

use std::ops::Range;
use std::time::Duration;

use bytes::{Buf, BufMut, Bytes, BytesMut};
use kafka_protocol::messages::{ApiKey, RequestHeader, ResponseHeader};
use kafka_protocol::protocol::buf::{ByteBuf, NotEnoughBytesError};
use kafka_protocol::protocol::{Decodable, Encodable, HeaderVersion, StrBytes};

use super::Api;
use crate::{Error, Reason, Result};

/// The most elements in one array of a response. A cluster has far fewer topics, and a topic far
/// fewer partitions.
const MAX_ARRAY_LENGTH: usize = 1 << 19;

/// An encoded request that still lacks its header.
#[derive(Clone, Debug)]
pub struct Request {
    pub key: ApiKey,
    pub version: i16,
    /// In pieces, so that a large one reaches the socket without being copied.
    pub body: Vec<Bytes>,
}

impl Request {
    pub fn new<A: Api>(version: i16, request: &A) -> Result<Self> {
        let mut body = BytesMut::new();
        encode(request, version, &mut body)
            .map_err(|error| error.about(format_args!("{:?} v{version}", A::KEY)))?;
        Ok(Self { key: A::KEY, version, body: vec![body.freeze()] })
    }

    /// The pieces of the whole frame, in order.
    pub fn into_frame(mut self, correlation_id: i32, client_id: &StrBytes) -> Result<Vec<Bytes>> {
        let header = RequestHeader::default()
            .with_request_api_key(self.key as i16)
            .with_request_api_version(self.version)
            .with_correlation_id(correlation_id)
            .with_client_id(Some(client_id.clone()));
        let mut head = BytesMut::zeroed(4);
        encode(&header, self.key.request_header_version(self.version), &mut head)?;
        let size = head.len() - 4 + self.body.iter().map(Bytes::len).sum::<usize>();
        (&mut head[..4]).put_u32(size as u32);
        self.body.insert(0, head.freeze());
        Ok(self.body)
    }
}

/// Fails when the message uses something that this version lacks.
pub fn encode(message: &impl Encodable, version: i16, into: &mut BytesMut) -> Result<()> {
    let unsupported = |cause| Error::new(Reason::Unsupported, format!("cannot be sent: {cause}"));
    message.encode(into, version).map_err(unsupported)
}

/// Decodes a message from the front of `bytes`. Its strings and byte fields are slices of them.
pub fn decode<M: Decodable>(bytes: &mut Bytes, version: i16) -> Result<M> {
    M::decode(&mut Bounded(bytes), version)
        .map_err(|cause| Error::new(Reason::Protocol, format!("malformed message: {cause}")))
}

/// Decodes a whole frame, header included.
pub fn decode_response<A: Api>(mut frame: Bytes, version: i16) -> Result<A::Response> {
    decode::<ResponseHeader>(&mut frame, A::Response::header_version(version))?;
    // A broker that lacks our version of ApiVersions says so, with code 35, in a v0 body.
    let refused = A::KEY == ApiKey::ApiVersions && frame.starts_with(&35i16.to_be_bytes());
    decode(&mut frame, if refused { 0 } else { version })
}

/// A string field of a request.
pub fn text(string: &str) -> StrBytes {
    StrBytes::from_string(string.to_owned())
}

/// A duration field of a request.
pub fn millis(duration: Duration) -> i32 {
    duration.as_millis().try_into().unwrap_or(i32::MAX)
}

/// kafka-protocol reserves room for as many elements as an array claims, provided that as many
/// bytes remain. In a large frame a lie could ask for more memory than there is, which aborts the
/// VM. This buffer understates what remains, and so caps the claim.
struct Bounded<'a>(&'a mut Bytes);

impl Buf for Bounded<'_> {
    fn remaining(&self) -> usize {
        self.0.len().min(MAX_ARRAY_LENGTH)
    }

    fn chunk(&self) -> &[u8] {
        &self.0[..self.remaining()]
    }

    fn advance(&mut self, count: usize) {
        self.0.advance(count);
    }
}

impl ByteBuf for Bounded<'_> {
    fn peek_bytes(&mut self, range: Range<usize>) -> Bytes {
        self.0.peek_bytes(range)
    }

    fn get_bytes(&mut self, size: usize) -> Bytes {
        self.0.get_bytes(size)
    }

    fn try_get_bytes(&mut self, size: usize) -> Result<Bytes, NotEnoughBytesError> {
        self.0.try_get_bytes(size)
    }
}

#[cfg(test)]
mod tests {
    use kafka_protocol::messages::{ApiVersionsRequest, FetchRequest};

    use super::*;

    #[test]
    fn a_lying_array_count_is_refused_before_it_is_reserved() {
        let mut frame = BytesMut::zeroed(8);
        frame.put_u32(4_000_000);
        frame.resize(4_100_000, 0);
        let error = decode_response::<FetchRequest>(frame.freeze(), 4).unwrap_err();
        assert!(error.message.contains("Array length (4000000)"), "{error}");
    }

    #[test]
    fn a_refused_api_versions_request_is_read_as_v0() {
        let frame = Bytes::from_static(&[0, 0, 0, 1, 0, 35, 0, 0, 0, 1, 0, 18, 0, 0, 0, 3]);
        let response = decode_response::<ApiVersionsRequest>(frame, 5).unwrap();
        assert_eq!((response.error_code, response.api_keys[0].max_version), (35, 3));
    }
}
