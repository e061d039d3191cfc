//! Writes a flight as a Produce request.

use std::mem::take;

use bytes::BufMut;
use kafka_protocol::messages::ApiKey;

use super::flight::Flight;
use crate::config::ProducerConfig;
use crate::wire::{self, Request};
use crate::{Result, varint};

const FIRST_FLEXIBLE_VERSION: i16 = 9;
const FIRST_VERSION_WITH_IDS: i16 = 13;

impl Flight {
    /// The request, at the highest version up to `version` that can name its topics.
    ///
    /// kafka-protocol would copy the records, so the fields around them are written here.
    pub fn request(&self, version: i16, config: &ProducerConfig) -> Result<Request> {
        let have_ids = self.parts.iter().all(|part| part.topic_id.is_some());
        let version = if have_ids { version } else { version.min(FIRST_VERSION_WITH_IDS - 1) };
        let mut out = Fields { bytes: Vec::new(), flexible: version >= FIRST_FLEXIBLE_VERSION };
        let mut body = Vec::with_capacity(2 * self.parts.len() + 1);
        let topics = self.parts.chunk_by(|one, next| one.partition.topic == next.partition.topic);

        out.string(None);
        out.bytes.put_i16(config.acks as i16);
        out.bytes.put_i32(wire::millis(config.client.request_timeout));
        out.length(topics.clone().count());
        for parts in topics {
            match parts[0].topic_id.filter(|_| version >= FIRST_VERSION_WITH_IDS) {
                Some(id) => out.bytes.put_slice(id.as_bytes()),
                None => out.string(Some(parts[0].partition.topic.as_str())),
            }
            out.length(parts.len());
            for part in parts {
                let sealed = part.records.seal(config.compression)?;
                let [header, records] = sealed.stamp(part.sequence);
                out.bytes.put_i32(part.partition.partition);
                out.length(sealed.size());
                out.bytes.put_slice(&header);
                body.extend([take(&mut out.bytes).into(), records]);
                out.end_struct();
            }
            out.end_struct();
        }
        out.end_struct();
        body.extend((!out.bytes.is_empty()).then(|| out.bytes.into()));
        Ok(Request { key: ApiKey::Produce, version, body })
    }
}

/// Writes the fields whose encoding depends on the version.
struct Fields {
    bytes: Vec<u8>,
    flexible: bool,
}

impl Fields {
    fn string(&mut self, text: Option<&str>) {
        match self.flexible {
            true => self.varint(text.map_or(0, |text| text.len() + 1)),
            false => self.bytes.put_i16(text.map_or(-1, |text| text.len() as i16)),
        }
        self.bytes.put_slice(text.unwrap_or_default().as_bytes());
    }

    fn length(&mut self, length: usize) {
        match self.flexible {
            true => self.varint(length + 1),
            false => self.bytes.put_i32(length as i32),
        }
    }

    fn end_struct(&mut self) {
        if self.flexible {
            // The count of tagged fields.
            self.varint(0);
        }
    }

    fn varint(&mut self, number: usize) {
        varint::put(&mut self.bytes, number as u64);
    }
}
