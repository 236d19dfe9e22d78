//! A TCP stream that lets a busy server's packets gather.
//!
//! A walsender sends each message by itself, and spends more on waking a reader than on decoding. Merely not reading
//! is no help, since epoll still wakes the runtime. So the socket leaves the runtime for as long as data keeps coming.

use std::io::{self, Read};
use std::pin::Pin;
use std::task::{Context, Poll, ready};
use std::time::Duration;

use tokio::io::{AsyncRead, AsyncWrite, ReadBuf};
use tokio::net::TcpStream;
use tokio::time::{Sleep, sleep};

const PAUSE: Duration = Duration::from_millis(1);

enum Tcp {
    Watched(TcpStream),
    Unwatched(std::net::TcpStream),
}

pub(crate) struct Gathering {
    /// `None` only after a failure to move it.
    tcp: Option<Tcp>,
    pause: Option<Pin<Box<Sleep>>>,
}

impl Gathering {
    pub fn new(stream: TcpStream) -> Self {
        Self { tcp: Some(Tcp::Watched(stream)), pause: None }
    }

    fn watched(&mut self) -> io::Result<Pin<&mut TcpStream>> {
        if let Some(Tcp::Unwatched(stream)) = self.tcp.take_if(|tcp| matches!(tcp, Tcp::Unwatched(_))) {
            (self.tcp, self.pause) = (Some(Tcp::Watched(TcpStream::from_std(stream)?)), None);
        }
        match &mut self.tcp {
            Some(Tcp::Watched(stream)) => Ok(Pin::new(stream)),
            _ => Err(io::ErrorKind::NotConnected.into()),
        }
    }

    fn poll_fill(&mut self, cx: &mut Context<'_>, into: &mut ReadBuf<'_>) -> Poll<io::Result<()>> {
        if let Some(Tcp::Unwatched(stream)) = &mut self.tcp {
            let turn = ready!(tokio::task::coop::poll_proceed(cx));
            turn.made_progress();
            match stream.read(into.initialize_unfilled()) {
                Err(error) if error.kind() == io::ErrorKind::WouldBlock => {}
                read => return Poll::Ready(read.map(|count| into.advance(count))),
            }
        }
        ready!(self.watched()?.poll_read(cx, into))?;
        if let Some(Tcp::Watched(stream)) = self.tcp.take() {
            self.tcp = Some(Tcp::Unwatched(stream.into_std()?));
        }
        Poll::Ready(Ok(()))
    }
}

impl AsyncRead for Gathering {
    fn poll_read(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
        into: &mut ReadBuf<'_>,
    ) -> Poll<io::Result<()>> {
        if let Some(pause) = &mut self.pause {
            ready!(pause.as_mut().poll(cx));
            self.pause = None;
        }
        ready!(self.poll_fill(cx, into))?;
        if into.remaining() > 0 {
            self.pause = Some(Box::pin(sleep(PAUSE)));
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
