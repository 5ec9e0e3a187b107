//! Decompresses a reply: all of it, or none.

use std::io;

use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder};
use http::HeaderValue;
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use tokio::io::{AsyncRead, AsyncReadExt};

use super::reply::{HttpReply, too_large};
use crate::connector::TransportError;

pub(super) const ACCEPTED_ENCODINGS: HeaderValue = HeaderValue::from_static("zstd,gzip,deflate,br");

/// After this much output, the task yields to other work.
const BYTES_PER_YIELD: u64 = 256 << 10;

/// Replaces a compressed body, and removes the headers that described it. An unknown encoding is left as it is.
pub(crate) async fn decompress(reply: &mut HttpReply, limit: usize) {
    let all = reply.head.headers.get_all(CONTENT_ENCODING).iter();
    let mut encodings = all
        .flat_map(|header| header.as_bytes().split(|&byte| byte == b',').map(<[u8]>::trim_ascii))
        .filter(|encoding| !encoding.is_empty() && !encoding.eq_ignore_ascii_case(b"identity"));
    let (Some(encoding), None, Ok(body)) = (encodings.next(), encodings.next(), &reply.body) else {
        return;
    };
    let mut rest = &body[..];
    let Some(decoder) = decoder(encoding, &mut rest) else { return };
    let plain = if body.is_empty() {
        // The decoder borrows `rest`, which is read below.
        drop(decoder);
        Ok(Vec::new())
    } else {
        read_all(decoder, limit).await
    };
    reply.body = match plain {
        Ok(_) if !rest.is_empty() => Err(TransportError::Unusable(format!(
            "has {} bytes after the end of its compressed data",
            rest.len()
        ))),
        plain => plain,
    };
    reply.head.headers.remove(CONTENT_ENCODING);
    reply.head.headers.remove(CONTENT_LENGTH);
}

type Decoder<'a> = Box<dyn AsyncRead + Send + Unpin + 'a>;

/// The decoder moves `input` past what it has read.
fn decoder<'a>(encoding: &[u8], input: &'a mut &[u8]) -> Option<Decoder<'a>> {
    Some(match &encoding.to_ascii_lowercase()[..] {
        // A gzip body is a series of members, and a zstd body a series of frames.
        b"gzip" | b"x-gzip" => {
            let mut decoder = GzipDecoder::new(input);
            decoder.multiple_members(true);
            Box::new(decoder)
        }
        b"zstd" => {
            let mut decoder = ZstdDecoder::new(input);
            decoder.multiple_members(true);
            Box::new(decoder)
        }
        b"deflate" => Box::new(ZlibDecoder::new(input)),
        b"br" => Box::new(BrotliDecoder::new(input)),
        _ => return None,
    })
}

async fn read_all(mut decoder: Decoder<'_>, limit: usize) -> Result<Vec<u8>, TransportError> {
    let mut plain = Vec::new();
    loop {
        let read = (&mut decoder).take(BYTES_PER_YIELD).read_to_end(&mut plain).await.map_err(undecodable)?;
        if plain.len() > limit {
            return Err(too_large(limit));
        } else if (read as u64) < BYTES_PER_YIELD {
            return Ok(plain);
        }
        tokio::task::yield_now().await;
    }
}

fn undecodable(error: io::Error) -> TransportError {
    if error.kind() == io::ErrorKind::UnexpectedEof {
        TransportError::Lost("its compressed data is cut short".into())
    } else {
        TransportError::Unusable(format!("is not compressed as its `Content-Encoding` says: {error}"))
    }
}
