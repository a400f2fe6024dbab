//! `token` and `web`.

use super::arguments::{Granting, TokenCommand};
use super::screen::{BAD, FAINT, STRONG, cell, or_dash, plain, tell};
use super::{Outcome, Session};
use crate::protocol::{CreateToken, ListTokens, RevokeToken, SignInLink, TokenInfo};

impl Session {
    pub(super) fn token(&mut self, command: TokenCommand) -> Outcome {
        match command {
            TokenCommand::Create(Granting {
                name,
                scopes,
                job,
                user,
                expires,
            }) => {
                let expires = expires.map(|span| self.screen.now + span.0);
                let reply = self.call(&CreateToken {
                    name,
                    scopes,
                    job,
                    user,
                    expires,
                })?;
                self.conclude(&reply, [reply.token.clone()], "")
            }
            TokenCommand::Revoke { name } => {
                let reply = self.call(&RevokeToken { name: name.clone() })?;
                self.conclude(&reply, [format!("token {name}: revoked")], "")
            }
            TokenCommand::List => self.list_tokens(),
        }
    }

    fn list_tokens(&mut self) -> Outcome {
        let (tokens, screen) = (self.call(&ListTokens {})?.tokens, &mut self.screen);
        let row = |token: &TokenInfo| {
            let scopes = Vec::from_iter(token.scopes.iter().map(ToString::to_string));
            let expires = match token.expires {
                Some(end) if end <= screen.now => cell(BAD, "expired"),
                end => or_dash(end.map(|end| screen.relative(end))),
            };
            [
                cell(STRONG, &token.name),
                or_dash(token.job.as_ref()),
                or_dash(token.user.as_ref()),
                expires,
                plain(scopes.join(" ")),
            ]
        };
        let rows = Vec::from_iter(tokens.iter().map(row));
        match (self.json, tokens.is_empty()) {
            (true, _) => screen.json(&tokens)?,
            (_, true) => tell(
                FAINT,
                "note",
                "there is no token; `cronctl token create` makes one",
            ),
            (_, false) => {
                screen.table(Some(["TOKEN", "JOBS", "USER", "EXPIRES", "SCOPES"]), rows)?
            }
        }
        Ok(0)
    }

    pub(super) fn web(&mut self) -> Outcome {
        let reply = self.call(&SignInLink {})?;
        if !self.json {
            tell(
                FAINT,
                "note",
                "this signs in once, within five minutes; it needs `systemctl enable --now cronward-web`",
            );
        }
        self.conclude(&reply, [reply.link.clone()], "")
    }
}
