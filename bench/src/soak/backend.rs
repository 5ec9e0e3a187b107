//! A backend that answers three calls in four, and goes wrong in every way that it can on the rest.

use std::io;
use std::time::Duration;

use rand::random_range;
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader};
use tokio::net::{TcpListener, TcpStream};
use tokio::time::sleep;

const BODY: &str = r#"{"id": 7, "available": 5, "tags": ["a", "b"]}"#;

/// Gives its URL.
pub async fn serve() -> String {
    let listener = TcpListener::bind("127.0.0.1:0").await.expect("loopback has a free port");
    let url = format!("http://{}", listener.local_addr().expect("it is bound"));
    tokio::spawn(async move {
        while let Ok((stream, _)) = listener.accept().await {
            tokio::spawn(converse(BufReader::new(stream)));
        }
    });
    url
}

async fn converse(mut stream: BufReader<TcpStream>) -> io::Result<()> {
    loop {
        skip_request(&mut stream).await?;
        let good = reply("200 OK", "", BODY);
        let rubbish = Vec::from_iter((0..random_range(1..300)).map(|_| rand::random::<u8>()));
        match random_range(0..48) {
            // It hangs until the caller gives up.
            0 => return stream.read_to_end(&mut Vec::new()).await.map(drop),
            1 => return stream.get_ref().set_zero_linger(),
            2 => return stream.write_all(&good[..random_range(0..good.len())]).await,
            3 => {
                for byte in good {
                    stream.write_u8(byte).await?;
                    sleep(Duration::from_millis(5)).await;
                }
            }
            4 => {
                stream.write_all(b"HTTP/1.1 200 OK\r\n\r\n").await?;
                return tokio::io::copy(&mut tokio::io::repeat(b'x'), &mut stream).await.map(drop);
            }
            5 => return stream.write_all(&rubbish).await,
            6 => {
                let head = b"HTTP/1.1 200 OK\r\ntransfer-encoding: chunked\r\n\r\n";
                return stream.write_all(&[&head[..], &rubbish].concat()).await;
            }
            // A lone digit would be good JSON, for which a flow's output rightly fails with 500.
            7 => stream.write_all(&reply("200 OK", "", [&rubbish[..], b"<"].concat())).await?,
            8 => stream.write_all(&reply("200 OK", "content-encoding: gzip\r\n", &rubbish)).await?,
            9 => stream.write_all(&reply("200 OK", "", "[".repeat(10_000))).await?,
            10 => stream.write_all(&reply("500 Oops", "", &rubbish)).await?,
            11 => stream.write_all(&reply("429 Later", "retry-after: 99999999999999999999\r\n", "")).await?,
            _ => stream.write_all(&good).await?,
        }
    }
}

async fn skip_request(stream: &mut BufReader<TcpStream>) -> io::Result<()> {
    let (mut line, mut length) = (String::new(), 0);
    while line != "\r\n" {
        line.clear();
        if stream.read_line(&mut line).await? == 0 {
            return Err(io::ErrorKind::UnexpectedEof.into());
        } else if let Some(value) = line.strip_prefix("content-length:") {
            length = value.trim().parse().map_err(io::Error::other)?;
        }
    }
    stream.read_exact(&mut vec![0; length]).await.map(drop)
}

fn reply(status: &str, headers: &str, body: impl AsRef<[u8]>) -> Vec<u8> {
    let (body, kind) = (body.as_ref(), "content-type: application/json");
    let head = format!("HTTP/1.1 {status}\r\n{kind}\r\ncontent-length: {}\r\n{headers}\r\n", body.len());
    [head.as_bytes(), body].concat()
}
