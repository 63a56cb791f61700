//! The messages of a call, as they arrive.

use std::{
    fmt,
    future::poll_fn,
    pin::Pin,
    sync::{Mutex, PoisonError},
    task::{Context, Poll, ready},
};

use futures_util::{StreamExt, stream::BoxStream};
use tokio::time::{Instant, Sleep, sleep_until};
use tonic::Status;

use crate::Error;

/// The messages of a call. Dropping it cancels the call. Nothing follows an error.
pub struct Stream<T> {
    /// `None` once the call has ended. The lock is never taken: it only makes the type `Sync`.
    messages: Option<Mutex<BoxStream<'static, Result<T, Status>>>>,
    deadline: Option<Pin<Box<Sleep>>>,
}

impl<T> Stream<T> {
    pub(crate) fn new(
        messages: impl futures_util::Stream<Item = Result<T, Status>> + Send + 'static,
        deadline: Option<Instant>,
    ) -> Stream<T> {
        Stream { messages: Some(Mutex::new(messages.boxed())), deadline: deadline.map(|at| Box::pin(sleep_until(at))) }
    }

    /// The next message, or `None` at the end. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Result<T, Error>> {
        poll_fn(|context| self.poll_next_unpin(context)).await
    }
}

impl<T> fmt::Debug for Stream<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Stream").finish_non_exhaustive()
    }
}

impl<T> futures_util::Stream for Stream<T> {
    type Item = Result<T, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(messages) = &mut self.messages else { return Poll::Ready(None) };
        let messages = messages.get_mut().unwrap_or_else(PoisonError::into_inner);
        let item = match (messages.poll_next_unpin(context), &mut self.deadline) {
            (Poll::Ready(item), _) => item.map(|item| item.map_err(Error::from_status)),
            (Poll::Pending, Some(deadline)) => {
                ready!(deadline.as_mut().poll(context));
                Some(Err(Error::late()))
            }
            (Poll::Pending, None) => return Poll::Pending,
        };
        if !matches!(item, Some(Ok(_))) {
            self.messages = None;
        }
        Poll::Ready(item)
    }
}
