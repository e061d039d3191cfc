//! What a member needs of either group protocol.

use std::collections::BTreeSet;

use super::context::Context;
use super::holdings::Holdings;
use super::{Answer, Call, Identity};
use crate::{Result, Topic};

pub trait Protocol: Send {
    /// Points the holdings at what the group and the subscriptions now ask for.
    fn steer(&mut self, cx: &mut Context, holdings: &mut Holdings);

    /// The request that is due. Asked only while none is in flight.
    fn next_call(&mut self, cx: &mut Context, holdings: &mut Holdings) -> Option<Call>;

    /// Returns the errors that are not about membership, for the member to recover from.
    fn handle(&mut self, cx: &mut Context, holdings: &mut Holdings, answer: Answer) -> Result<()>;

    /// The request failed, and may or may not have taken effect.
    fn interrupted(&mut self) {}

    /// The holdings were dropped because the coordinator was silent for a whole session.
    fn expired(&mut self);

    fn metadata_changed(&mut self) {}

    /// Who to commit as, if the coordinator would take a commit now.
    fn identity(&self, cx: &Context) -> Option<Identity>;

    /// Topics beyond our own whose metadata is needed.
    fn watched(&self) -> BTreeSet<Topic> {
        BTreeSet::new()
    }

    fn farewell(&self, cx: &Context, calling: bool) -> Farewell;
}

/// How to leave the group.
pub enum Farewell {
    Needless,
    /// The request in flight must end first.
    Later,
    Leave(Identity),
    Call(Call),
}
