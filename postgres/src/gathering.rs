//! A TCP stream that lets a busy server's packets gather.
//!
//! A walsender sends each message by itself, and spends more on waking a reader than on decoding. Merely not reading
//! is no help, since epoll still wakes the runtime. So the socket leaves the runtime for as long as data keeps coming.
//! Under a backlog the pauses grow until TCP holds the server's messages back and joins them, which halves its work.

use std::io::{self, Read};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

const LONGEST_PAUSE_MILLIS: u64 = 20;
/// A burst earns a millisecond of pause for this many bytes, so the pauses grow only above 2 MB a second.
const BYTES_A_MILLI: u64 = 2048;

enum Tcp {
    Watched(TcpStream),
    Unwatched(std::net::TcpStream),
}

pub(crate) struct Gathering {
    /// `None` only after a failure to move it.
    tcp: Option<Tcp>,
    pause: Option<Pin<Box<Sleep>>>,
    /// The bytes read since the last pause or write.
    burst: u64,
}

impl Gathering {
    pub fn new(stream: TcpStream) -> Self {
        Self { tcp: Some(Tcp::Watched(stream)), pause: None, burst: 0 }
    }

    fn watched(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        if let Some(Tcp::Unwatched(stream)) = self.tcp.take_if(|tcp| matches!(tcp, Tcp::Unwatched(_))) {
            (self.tcp, self.pause, self.burst) = (Some(Tcp::Watched(TcpStream::from_std(stream)?)), None, 0);
        }
        match &mut self.tcp {
            Some(Tcp::Watched(stream)) => Ok(Pin::new(stream)),
            _ => Err(io::ErrorKind::NotConnected.into()),
        }
    }

    /// Reads until the socket is empty, and then pauses. Ready with false once a pause has brought nothing.
    fn poll_unwatched(&mut self, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<bool>> {
        while let Some(Tcp::Unwatched(stream)) = &mut self.tcp {
            if let Some(pause) = &mut self.pause {
                ready!(pause.as_mut().poll(cx));
                self.pause = None;
            }
            ready!(tokio::task::coop::poll_proceed(cx)).made_progress();
            match stream.read(into.initialize_unfilled()) {
                Ok(count) => {
                    into.advance(count);
                    self.burst += count as u64;
                    return Poll::Ready(Ok(true));
                }
                Err(error) if error.kind() != io::ErrorKind::WouldBlock => return Poll::Ready(Err(error)),
                Err(_) if self.burst == 0 => break,
                Err(_) => {
                    let earned = std::mem::take(&mut self.burst) / BYTES_A_MILLI;
                    let millis = earned.clamp(1, LONGEST_PAUSE_MILLIS);
                    self.pause = Some(Box::pin(sleep(Duration::from_millis(millis))));
                }
            }
        }
        Poll::Ready(Ok(false))
    }
}

impl AsyncRead for Gathering {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if !ready!(self.poll_unwatched(cx, into))? {
            ready!(self.watched()?.poll_read(cx, into))?;
            if let Some(Tcp::Watched(stream)) = self.tcp.take() {
                (self.tcp, self.burst) = (Some(Tcp::Unwatched(stream.into_std()?)), 1);
            }
        }
        Poll::Ready(Ok(()))
    }
}

/// A write ends the pause, so that an answer is read as soon as it comes.
impl AsyncWrite for Gathering {
    fn poll_write(mut self: Pin<&mut Self>, cx: &mut Context<'_>, bytes: &[u8]) -> Poll<io::Result<usize>> {
        self.watched()?.poll_write(cx, bytes)
    }

    fn poll_flush(self: Pin<&mut Self>, _: &mut Context<'_>) -> Poll<io::Result<()>> {
        Poll::Ready(Ok(()))
    }

    fn poll_shutdown(mut self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<io::Result<()>> {
        self.watched()?.poll_shutdown(cx)
    }
}
