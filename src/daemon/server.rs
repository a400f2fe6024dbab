//! The control socket: connections, framing, and Varlink's own interface.

use std::fs;
use std::io;
use std::os::fd::AsFd;
use std::os::unix::fs::PermissionsExt;
use std::path::Path;
use std::rc::Rc;
use std::time::Duration;

use serde::Serialize;
use serde_json::{Map, Value, json};
use tokio::io::{AsyncBufReadExt, AsyncReadExt, AsyncWriteExt, BufReader, Interest};
use tokio::net::{UnixListener, UnixStream};
use tokio::sync::MutexGuard;
use tokio::task::{spawn_blocking, spawn_local};
use tokio::time::{sleep, timeout};

use super::ration::Ration;
use super::startup::failed;
use super::tokens::Token;
use super::{Daemon, Part};
use crate::log;
use crate::protocol::wire::{self, MAX_CALL, Reply, USUAL_CALL};
use crate::protocol::{self, Caller, Error, INTERFACE, Method, bridge};
use crate::sys::{files, poll, socket};

/// How long a connection may take over its next call.
const IDLE: Duration = Duration::from_secs(300);

const SERVICE: &str = "org.varlink.service";
const SERVICE_DESCRIPTION: &str = "\
# What every Varlink service answers.
interface org.varlink.service

method GetInfo() -> (vendor: string, product: string, version: string, url: string, interfaces: []string)
method GetInterfaceDescription(interface: string) -> (description: string)

error InterfaceNotFound (interface: string)
error MethodNotFound (method: string)
error MethodNotImplemented (method: string)
error InvalidParameter (parameter: string)
error PermissionDenied ()
error ExpectedMore ()
";

type Call = wire::Call<Map<String, Value>>;

/// Anyone may connect; what they may do is decided for each call.
pub(super) fn listen(path: &Path) -> io::Result<UnixListener> {
    let _ = fs::remove_file(path);
    let listener = socket::with_address(path, |address| UnixListener::bind(address))?;
    fs::set_permissions(path, PermissionsExt::from_mode(0o666))?;
    Ok(listener)
}

/// A long call is parsed off the event loop. A user has one turn at those, which comes with the call.
async fn read_call<'a>(
    stream: &mut BufReader<UnixStream>,
    ration: Option<&'a Ration>,
) -> io::Result<(Call, Option<MutexGuard<'a, ()>>)> {
    let (mut message, mut turn) = (Vec::new(), None);
    stream
        .take(USUAL_CALL as u64)
        .read_until(0, &mut message)
        .await?;
    let is_long = message.len() == USUAL_CALL && message.last() != Some(&0);
    if is_long {
        if let Some(ration) = ration {
            turn = Some(ration.long_call.lock().await);
        }
        stream
            .take((MAX_CALL - USUAL_CALL) as u64)
            .read_until(0, &mut message)
            .await?;
    }

    let only_for_tables = turn.is_some();
    let parse = move || {
        let refused = |why: String| io::Error::new(io::ErrorKind::InvalidData, why);
        let too_long = |limit| Err(refused(format!("a call can be at most {limit} bytes long")));
        match message.split_last() {
            Some((0, json)) => match serde_json::from_slice::<Call>(json) {
                Ok(call)
                    if only_for_tables && !call.method.ends_with(protocol::SetCrontab::NAME) =>
                {
                    too_long(USUAL_CALL)
                }
                parsed => parsed.map_err(|error| refused(format!("not a Varlink call: {error}"))),
            },
            _ if message.len() == MAX_CALL => too_long(MAX_CALL),
            _ => Err(io::ErrorKind::UnexpectedEof.into()),
        }
    };
    Ok((
        if is_long {
            spawn_blocking(parse).await?
        } else {
            parse()
        }?,
        turn,
    ))
}

/// One call, and the way back to its caller.
pub(super) struct Exchange<'a> {
    pub caller: &'a Caller,
    pub token: Option<&'a Token>,
    stream: &'a mut UnixStream,
    call: Call,
}

impl Exchange<'_> {
    /// Checks the caller's right to the method, and reads its parameters.
    pub fn accept<M: Method>(&mut self) -> Result<M, Error> {
        self.caller
            .check_token(M::TOKENS)
            .and_then(|()| self.caller.check(M::ACCESS))?;
        if M::STREAMS && !self.call.more {
            return Err(Error::ExpectedMore {});
        }
        let parameters = Value::Object(self.call.parameters.take().unwrap_or_default());
        serde_path_to_error::deserialize(parameters).map_err(|error| {
            // A missing parameter has no path, but the message quotes it.
            let quoted = error
                .inner()
                .to_string()
                .split('`')
                .nth(1)
                .map(String::from);
            Error::InvalidParameter {
                parameter: error
                    .path()
                    .iter()
                    .next()
                    .map(ToString::to_string)
                    .or(quoted)
                    .unwrap_or_default(),
            }
        })
    }

    pub async fn reply(
        &mut self,
        parameters: &impl Serialize,
        continues: bool,
    ) -> Result<(), Error> {
        self.token
            .filter(|_| continues)
            .map_or(Ok(()), Token::check)?;
        self.send(&Reply {
            parameters,
            continues,
        })
        .await
        .map_err(|error| error.to_string().into())
    }

    async fn send(&mut self, message: &impl Serialize) -> io::Result<()> {
        if self.call.oneway {
            Ok(())
        } else {
            self.stream.write_all(&wire::frame(message)?).await
        }
    }

    /// Awaits `work`, unless the caller hangs up or their token lapses first.
    pub async fn unless_abandoned<T>(&self, work: impl Future<Output = T>) -> Result<T, Error> {
        // A caller may close its sending half and still listen, so only a full hang-up counts. The
        // watch is on a copy, since it uses up readiness that replies depend on.
        let watch = self
            .stream
            .as_fd()
            .try_clone_to_owned()
            .and_then(|copy| poll::register(copy, Interest::WRITABLE));
        let watch = watch.map_err(|error| error.to_string())?;
        let hung_up = async {
            while let Ok(mut guard) = watch.writable().await
                && !guard.ready().is_write_closed()
            {
                guard.clear_ready();
            }
        };
        tokio::select! {
            result = work => Ok(result),
            Some(error) = async { Some(self.token?.lapsed().await) } => Err(error),
            () = hung_up => Err("the caller hung up".to_string().into()),
        }
    }
}

impl Daemon {
    pub(super) fn open_door(self: &Rc<Self>, listener: UnixListener) {
        let before = self
            .door
            .replace(Some(spawn_local(Rc::clone(self).serve(listener))));
        before.iter().for_each(|task| task.abort());
    }

    /// Makes the socket again if someone has removed it, or all of its folder.
    pub(super) fn mend_door(self: &Rc<Self>) {
        let (layout, socket) = (&self.layout, self.layout.socket());
        if socket.exists()
            || self.door.borrow().is_none()
            || self.engine.borrow().local.is_stopping()
        {
            return;
        }
        let folders = [layout.records(), layout.lingering()]
            .iter()
            .try_for_each(|folder| files::make_folder(folder, 0o700));
        let opened = folders.and_then(|()| listen(&socket)).map(|listener| {
            log::warning(format!(
                "{} was removed, and has been made again",
                socket.display()
            ));
            let _ = fs::write(layout.boot_marker(), &self.boot);
            self.open_door(listener);
            // The new folder has to be watched.
            drop(self.watcher.reload());
        });
        self.report(
            Part::Socket,
            opened
                .err()
                .map(failed(format_args!(
                    "cannot listen on {}",
                    socket.display()
                )))
                .into_iter()
                .collect(),
        );
    }

    async fn serve(self: Rc<Self>, listener: UnixListener) {
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(spawn_local(Rc::clone(&self).admit(stream))),
                // Out of descriptors, which ending runs will free.
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
            tokio::task::yield_now().await;
        }
    }

    async fn admit(self: Rc<Self>, mut stream: UnixStream) -> io::Result<()> {
        let peer = stream.peer_cred()?;
        let admitted = async {
            Ok::<_, Error>((
                self.seats.take(peer.uid())?,
                self.identify(&stream, peer.uid(), peer.gid()).await?,
            ))
        };
        match admitted.await {
            Ok((seat, caller)) => {
                let conversation = self.converse(stream, &caller, seat.ration());
                let upgraded = match seat.ration() {
                    Some(ration) => ration.limit(conversation).await?,
                    None => conversation.await?,
                };
                match upgraded {
                    Some(stream) => self.attach(&caller, stream).await,
                    None => Ok(()),
                }
            }
            Err(error) => stream.write_all(&wire::frame(&error)?).await,
        }
    }

    /// Returns the connection if the caller wants it for the fleet's bridge.
    async fn converse(
        self: &Rc<Self>,
        stream: UnixStream,
        caller: &Caller,
        ration: Option<&Ration>,
    ) -> io::Result<Option<BufReader<UnixStream>>> {
        let mut stream = BufReader::with_capacity(1024, stream);
        loop {
            let (call, _turn) = match timeout(IDLE, read_call(&mut stream, ration)).await? {
                Ok(read) => read,
                Err(error) if error.kind() == io::ErrorKind::InvalidData => {
                    return stream
                        .write_all(&wire::frame(&Error::Refused {
                            message: error.to_string(),
                        })?)
                        .await
                        .map(|()| None);
                }
                Err(error) => return Err(error),
            };

            if call.method == bridge::ATTACH && call.token.is_none() {
                return Ok(Some(stream));
            }

            let checked = call
                .token
                .as_deref()
                .map(|secret| self.keyring.authenticate(secret))
                .transpose();
            let token = checked.clone().unwrap_or_default();
            let bearer = match checked {
                Ok(Some(token)) => self.identify_bearer(&token).await.map(Some),
                other => other.map(|_| None),
            };
            let mut exchange = Exchange {
                caller: bearer.iter().flatten().next().unwrap_or(caller),
                token: token.as_deref(),
                stream: stream.get_mut(),
                call,
            };
            let answered = async {
                bearer.as_ref().map_err(Error::clone)?;
                self.route(&mut exchange).await
            };
            if let Err(error) = answered.await {
                exchange.send(&error).await?;
            }
            // A caller that sends calls without a break must not keep the timer waiting.
            tokio::task::yield_now().await;
        }
    }

    async fn route(self: &Rc<Self>, exchange: &mut Exchange<'_>) -> Result<(), Error> {
        let method = exchange.call.method.clone();
        let not_found = || Error::MethodNotFound {
            method: method.clone(),
        };
        let reply = match method.rsplit_once('.').ok_or_else(not_found)? {
            (INTERFACE, name) => {
                return self
                    .dispatch(name, exchange)
                    .await
                    .unwrap_or_else(|| Err(not_found()));
            }
            _ if method == bridge::REFUSE => {
                self.check_bridge(exchange.caller)?;
                let why = exchange
                    .call
                    .parameters
                    .as_ref()
                    .and_then(|parameters| parameters.get("why")?.as_str());
                self.fleet.count_refusal(why.unwrap_or_default());
                json!({})
            }
            (SERVICE, "GetInfo") => json!({
                "vendor": "cronward",
                "product": "cronward",
                "version": env!("CARGO_PKG_VERSION"),
                "url": "man:cronward(8)",
                "interfaces": [SERVICE, INTERFACE],
            }),
            (SERVICE, "GetInterfaceDescription") => {
                match exchange
                    .call
                    .parameters
                    .as_ref()
                    .and_then(|parameters| parameters.get("interface")?.as_str())
                {
                    Some(INTERFACE) => json!({ "description": protocol::description() }),
                    Some(SERVICE) => json!({ "description": SERVICE_DESCRIPTION }),
                    Some(other) => {
                        return Err(Error::InterfaceNotFound {
                            interface: other.into(),
                        });
                    }
                    None => {
                        return Err(Error::InvalidParameter {
                            parameter: "interface".into(),
                        });
                    }
                }
            }
            (SERVICE, _) => return Err(not_found()),
            (interface, _) => {
                return Err(Error::InterfaceNotFound {
                    interface: interface.into(),
                });
            }
        };
        exchange.reply(&reply, false).await
    }
}
