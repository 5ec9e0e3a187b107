//! Decompresses a reply: all of it, or none.

use std::io;

use async_compression::tokio::bufread::{BrotliDecoder, GzipDecoder, ZlibDecoder, ZstdDecoder};
use http::header::{CONTENT_ENCODING, CONTENT_LENGTH};
use http::{HeaderMap, HeaderValue};
use stepweave::unstable::heavy::{Owner, handle_bytes, movable};
use stepweave::unstable::memory::Reservation;
use tokio::io::{AsyncRead, AsyncReadExt};

use super::reply::{HttpReply, Intake, ReplyBody};
use crate::connector::TransportError;
use crate::memory::Buffer;

pub(super) const ACCEPTED_ENCODINGS: HeaderValue = HeaderValue::from_static("zstd,gzip,deflate,br");

/// How much output is taken from a decoder at a time. A body that is shorter needs no reservation.
const PIECE: usize = 64 << 10;
/// The most by which deflate can shrink anything.
const MAX_DEFLATE_RATIO: usize = 1032;
const USUAL_BROTLI_RATIO: usize = 16;
/// A zstd decoder refuses a larger window.
const MAX_ZSTD_WINDOW: usize = 128 << 20;

#[derive(Clone, Copy, PartialEq, Eq)]
enum Encoding {
    Gzip,
    Zstd,
    Deflate,
    Brotli,
}

/// Replaces a compressed body, and removes the headers that described it. An unknown encoding is left as it is.
///
/// `spare` is memory that has been reserved for the body already.
pub(crate) async fn decompress(
    reply: HttpReply,
    intake: Intake<'_>,
    spare: Option<Reservation>,
) -> HttpReply {
    let (Some(encoding), Ok(_)) = (Encoding::of(&reply.head.headers), &reply.body) else { return reply };
    let HttpReply { mut head, body } = reply;
    let Intake { limit, wait, is_read, .. } = intake;
    let account = intake.account.clone();
    let decoding = async move {
        let reservation = spare.unwrap_or_else(|| account.reservation());
        decode(encoding, &body?, reservation, Intake { limit, account: &account, wait, is_read }).await
    };
    let body = Box::pin(movable(Owner::named("decompression"), decoding)).await;
    head.headers.remove(CONTENT_ENCODING);
    head.headers.remove(CONTENT_LENGTH);
    HttpReply { head, body }
}

async fn decode(
    encoding: Encoding,
    body: &[u8],
    mut reservation: Reservation,
    intake: Intake<'_>,
) -> Result<ReplyBody, TransportError> {
    if body.is_empty() {
        return Ok(Vec::new().into());
    }
    // The first piece can take long: gzip's members may all be empty, and Brotli first fills its window.
    handle_bytes(body.len() * if encoding == Encoding::Brotli { USUAL_BROTLI_RATIO } else { 1 }).await;
    let state_size = encoding.state_size(body);
    loop {
        let mut rest = body;
        let mut decoder = encoding.decoder(&mut rest);
        let mut piece = Vec::new();
        read_piece(&mut decoder, &mut piece).await?;
        let plain = if piece.len() > intake.limit {
            return Err(intake.too_large());
        } else if piece.len() < PIECE {
            drop(decoder);
            piece.into()
        } else if reservation.try_grow(state_size.saturating_sub(reservation.bytes())) {
            let mut buffer = Buffer::new(reservation, intake.wait);
            buffer.set_aside(state_size);
            if let Some(length) = encoding.stated_length(body).filter(|&length| length <= intake.limit) {
                buffer.expect(length).await.map_err(|error| intake.refused(error))?;
            }
            read_rest(decoder, piece, buffer, intake).await?
        } else {
            // A decoder that waited would keep its window, which nothing counts yet.
            drop((decoder, piece));
            reservation
                .grow(state_size - reservation.bytes(), intake.wait)
                .await
                .map_err(|error| intake.refused(error))?;
            continue;
        };
        return match rest.len() {
            0 => Ok(plain),
            left => Err(TransportError::Unusable(format!(
                "has {left} bytes after the end of its compressed data"
            ))),
        };
    }
}

/// `piece` is what the decoder has given so far.
async fn read_rest(
    mut decoder: Decoder<'_>,
    mut piece: Vec<u8>,
    mut buffer: Buffer,
    intake: Intake<'_>,
) -> Result<ReplyBody, TransportError> {
    while !piece.is_empty() {
        if buffer.length() + piece.len() > intake.limit {
            return Err(intake.too_large());
        }
        buffer.push(&piece).await.map_err(|error| intake.refused(error))?;
        handle_bytes(piece.len()).await;
        tokio::task::yield_now().await;
        read_piece(&mut decoder, &mut piece).await?;
    }
    drop(decoder);
    buffer.finish().await.map(ReplyBody::Held).map_err(|error| intake.refused(error))
}

async fn read_piece(decoder: &mut Decoder<'_>, piece: &mut Vec<u8>) -> Result<(), TransportError> {
    piece.clear();
    decoder.take(PIECE as u64).read_to_end(piece).await.map(drop).map_err(undecodable)
}

type Decoder<'a> = Box<dyn AsyncRead + Send + Unpin + 'a>;

impl Encoding {
    fn of(headers: &HeaderMap) -> Option<Self> {
        let all = headers.get_all(CONTENT_ENCODING).iter();
        let mut names = all
            .flat_map(|header| header.as_bytes().split(|&byte| byte == b',').map(<[u8]>::trim_ascii))
            .filter(|name| !name.is_empty() && !name.eq_ignore_ascii_case(b"identity"));
        let (Some(name), None) = (names.next(), names.next()) else { return None };
        match &name.to_ascii_lowercase()[..] {
            b"gzip" | b"x-gzip" => Some(Self::Gzip),
            b"zstd" => Some(Self::Zstd),
            b"deflate" => Some(Self::Deflate),
            b"br" => Some(Self::Brotli),
            _ => None,
        }
    }

    /// The decoder moves `input` past what it has read.
    fn decoder<'a>(self, input: &'a mut &[u8]) -> Decoder<'a> {
        match self {
            // A gzip body is a series of members, and a zstd body a series of frames.
            Self::Gzip => {
                let mut decoder = GzipDecoder::new(input);
                decoder.multiple_members(true);
                Box::new(decoder)
            }
            Self::Zstd => {
                let mut decoder = ZstdDecoder::new(input);
                decoder.multiple_members(true);
                Box::new(decoder)
            }
            Self::Deflate => Box::new(ZlibDecoder::new(input)),
            Self::Brotli => Box::new(BrotliDecoder::new(input)),
        }
    }

    /// What a decoder and its piece take before their output shows it. Both zstd and Brotli allocate their
    /// whole window first.
    fn state_size(self, body: &[u8]) -> usize {
        let of_decoder = match (self, body.first()) {
            (Self::Gzip | Self::Deflate, _) => 48 << 10,
            // RFC 7932, section 9.1.
            (Self::Brotli, Some(first)) if first & 1 == 1 => 1 << (17 + (first >> 1 & 7)),
            (Self::Brotli, _) => 384 << 10,
            (Self::Zstd, _) => (384 << 10) + zstd_window(body).unwrap_or(0).min(MAX_ZSTD_WINDOW),
        };
        of_decoder + 2 * PIECE
    }

    /// The length that a gzip body ends with. It is that of the last member, so the output may be longer.
    fn stated_length(self, body: &[u8]) -> Option<usize> {
        let length = u32::from_le_bytes(*body.last_chunk()?) as usize;
        (self == Self::Gzip && length / MAX_DEFLATE_RATIO <= body.len()).then_some(length)
    }
}

/// The window of a body's first frame, which is no larger than its content; see RFC 8878, section 3.1.1.1.
fn zstd_window(body: &[u8]) -> Option<usize> {
    let [0x28, 0xb5, 0x2f, 0xfd, flags, rest @ ..] = body else { return None };
    let is_single_segment = flags & 0x20 != 0;
    let (window, rest) = match rest {
        [size, rest @ ..] if !is_single_segment => ((8 + u64::from(size & 7)) << (7 + (size >> 3)), rest),
        _ => (u64::MAX, rest),
    };
    let dictionary_bytes = [0, 1, 2, 4][usize::from(flags & 3)];
    let size_bytes = [usize::from(is_single_segment), 2, 4, 8][usize::from(flags >> 6)];
    let content = match rest.get(dictionary_bytes..dictionary_bytes + size_bytes)? {
        [] => u64::MAX,
        bytes => bytes.iter().rfold(0, |size, &byte| size << 8 | u64::from(byte)),
    };
    Some(usize::try_from(window.min(content)).unwrap_or(usize::MAX))
}

fn undecodable(error: io::Error) -> TransportError {
    if error.kind() == io::ErrorKind::UnexpectedEof {
        TransportError::Lost("its compressed data is cut short".into())
    } else {
        TransportError::Unusable(format!("is not compressed as its `Content-Encoding` says: {error}"))
    }
}
