//! The messages of a call, as they arrive.

use std::{
    future::poll_fn,
    pin::Pin,
    task::{Context, Poll, ready},
};

use tokio::time::{Instant, Sleep, sleep_until};
use tonic::Streaming;

use crate::Error;

/// The messages of a call. Dropping it cancels the call. Nothing follows an error.
#[derive(Debug)]
pub struct Stream<T> {
    /// `None` once the call has ended.
    messages: Option<Streaming<T>>,
    deadline: Option<Pin<Box<Sleep>>>,
}

impl<T> Stream<T> {
    pub(crate) fn new(messages: Streaming<T>, deadline: Option<Instant>) -> Stream<T> {
        Stream { messages: Some(messages), deadline: deadline.map(|at| Box::pin(sleep_until(at))) }
    }

    /// The next message, or `None` at the end. It is safe to cancel.
    pub async fn next(&mut self) -> Option<Result<T, Error>> {
        poll_fn(|context| futures_core::Stream::poll_next(Pin::new(&mut *self), context)).await
    }
}

impl<T> futures_core::Stream for Stream<T> {
    type Item = Result<T, Error>;

    fn poll_next(mut self: Pin<&mut Self>, context: &mut Context<'_>) -> Poll<Option<Self::Item>> {
        let Some(messages) = &mut self.messages else { return Poll::Ready(None) };
        let item = match (Pin::new(messages).poll_next(context), &mut self.deadline) {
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
