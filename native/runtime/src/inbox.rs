//! The queue from BEAM schedulers to a task. Neither side ever blocks the other.

use std::sync::Arc;

use crossbeam_channel::{Receiver, Sender};
use tokio::sync::Notify;

pub fn inbox<T>() -> (Post<T>, Inbox<T>) {
    let (sender, receiver) = crossbeam_channel::unbounded();
    let bell = Arc::new(Notify::new());
    (Post { sender, bell: bell.clone() }, Inbox { receiver, bell })
}

/// The sending end, usable from any thread.
#[derive(Debug)]
pub struct Post<T> {
    sender: Sender<T>,
    bell: Arc<Notify>,
}

impl<T> Clone for Post<T> {
    fn clone(&self) -> Self {
        Self { sender: self.sender.clone(), bell: self.bell.clone() }
    }
}

impl<T> Post<T> {
    /// A message to a task that has ended is dropped: its owner hears of the end anyway.
    pub fn send(&self, message: T) {
        if self.sender.send(message).is_ok() {
            self.bell.notify_one();
        }
    }
}

#[derive(Debug)]
pub struct Inbox<T> {
    receiver: Receiver<T>,
    bell: Arc<Notify>,
}

impl<T> Inbox<T> {
    /// Safe to cancel.
    pub async fn recv(&mut self) -> T {
        // A steady stream of messages must not keep the thread from other tasks.
        tokio::task::coop::consume_budget().await;
        loop {
            match self.try_recv() {
                Some(message) => return message,
                None => self.bell.notified().await,
            }
        }
    }

    pub fn try_recv(&mut self) -> Option<T> {
        self.receiver.try_recv().ok()
    }
}
