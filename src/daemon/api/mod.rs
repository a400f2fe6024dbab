//! The methods of `io.cronward`.

mod added;
mod calendars;
mod control;
mod events;
mod fleet;
mod inspect;
mod outlook;
mod policies;
mod records;
mod selection;
mod tables;
mod tokens;

use std::rc::Rc;

pub(super) use inspect::{is_failing, soonest, tally};

use super::Daemon;
use super::server::Exchange;
use crate::protocol::*;

impl Daemon {
    /// `None` if there is no such method.
    pub(super) async fn dispatch(
        self: &Rc<Self>,
        name: &str,
        exchange: &mut Exchange<'_>,
    ) -> Option<Result<(), Error>> {
        macro_rules! answer {
            ($($method:ident($call:pat) => $reply:expr,)+) => {
                match name {
                    $($method::NAME => Some(async {
                        let $call: $method = exchange.accept()?;
                        let reply: <$method as Method>::Reply = $reply;
                        exchange.reply(&reply, false).await
                    }.await),)+
                    _ => None,
                }
            };
        }

        let caller = exchange.caller;
        answer! {
            Status(_) => self.status(caller),
            List(call) => self.list(caller, call)?,
            Show(call) => self.show(caller, &call.job).await?,
            Pause(call) => self.pause(caller, call).await?,
            Resume(call) => self.resume(caller, call).await?,
            Skip(call) => self.skip(caller, (call.jobs, call.tags).into()).await?,
            DeadLetters(call) => self.dead_letters(caller, &(call.jobs, call.tags).into(), call.before)?,
            Replay(call) => self.replay(caller, call).await?,
            Dismiss(call) => self.dismiss(caller, (call.jobs, call.tags).into(), call.run).await?,
            Reset(call) => self.reset(caller, (call.jobs, call.tags).into()).await?,
            Add(call) => self.add(caller, call).await?,
            Remove(call) => self.remove(caller, &call.name).await?,
            TestAlert(call) => self.test_alert(caller, &call.name).await?,
            Trigger(call) => self.trigger(caller, call).await?,
            Cancel(call) => self.cancel_runs(caller, (call.jobs, call.tags).into(), call.run).await?,
            Wait(call) => exchange.unless_abandoned(self.wait(caller, call)).await??,
            History(call) => self.history(caller, call).await?,
            Changes(call) => self.changes(caller, call).await?,
            Logs(call) => self.logs(exchange, call).await?,
            Events(call) => self.stream_events(exchange, (call.jobs, call.tags).into()).await?,
            Metrics(_) => MetricsReply { text: self.metrics(caller.visible()) },
            GetCrontab(call) => self.get_crontab(caller, call).await?,
            SetCrontab(call) => self.set_crontab(caller, call).await?,
            Forecast(call) => self.forecast(caller, call).await?,
            Timeline(call) => self.timeline(caller, call).await?,
            Calendars(_) => self.calendars(caller),
            AddCalendar(call) => self.add_calendar(caller, call).await?,
            RemoveCalendar(call) => self.remove_calendar(caller, &call.name).await?,
            Fleet(_) => self.fleet()?,
            Whoami(_) => self.whoami(caller),
            CreateToken(call) => self.create_token(caller, call).await?,
            ListTokens(_) => self.list_tokens(),
            RevokeToken(call) => self.revoke_token(caller, &call.name).await?,
            SignInLink(_) => self.sign_in_link(caller)?,
            SignIn(call) => self.sign_in(&call.code).await?,
            SignOut(_) => self.sign_out(exchange.token).await?,
            Reload(_) => self.reload_for(caller).await?,
        }
    }
}
