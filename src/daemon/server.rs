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
use tokio::task::spawn_local;
use tokio::time::{sleep, timeout};

use super::Daemon;
use super::callers::Seats;
use crate::protocol::wire::{self, MAX_CALL, Reply};
use crate::protocol::{self, Caller, Error, INTERFACE, Method};
use crate::sys::{poll, socket};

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

/// One call, and the way back to its caller.
pub(super) struct Exchange<'a> {
    pub caller: &'a Caller,
    stream: &'a mut UnixStream,
    call: Call,
}

impl Exchange<'_> {
    /// Checks the caller's right to the method, and reads its parameters.
    pub fn accept<M: Method>(&mut self) -> Result<M, Error> {
        self.caller.check(M::ACCESS)?;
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

    /// Awaits `work`, unless the caller hangs up first.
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
            () = hung_up => Err("the caller hung up".to_string().into()),
        }
    }
}

impl Daemon {
    pub(super) async fn serve(self: Rc<Self>, listener: UnixListener) {
        let seats = Seats::default();
        loop {
            match listener.accept().await {
                Ok((stream, _)) => drop(spawn_local(
                    Rc::clone(&self).converse(stream, seats.clone()),
                )),
                // Out of descriptors, which ending runs will free.
                Err(_) => sleep(Duration::from_millis(100)).await,
            }
            tokio::task::yield_now().await;
        }
    }

    async fn converse(self: Rc<Self>, mut stream: UnixStream, seats: Seats) -> io::Result<()> {
        let peer = stream.peer_cred()?;
        let admitted = async {
            Ok::<_, Error>((
                seats.take(peer.uid())?,
                self.identify(&stream, peer.uid(), peer.gid()).await?,
            ))
        };
        let (_seat, caller) = match admitted.await {
            Ok(admitted) => admitted,
            Err(error) => return stream.write_all(&wire::frame(&error)?).await,
        };

        let mut stream = BufReader::with_capacity(1024, stream);
        loop {
            let mut message = Vec::new();
            timeout(
                IDLE,
                (&mut stream)
                    .take(MAX_CALL as u64)
                    .read_until(0, &mut message),
            )
            .await??;
            let call = match message.split_last() {
                Some((0, json)) => serde_json::from_slice(json)
                    .map_err(|error| format!("not a Varlink call: {error}")),
                _ if message.len() == MAX_CALL => {
                    Err(format!("a call can be at most {MAX_CALL} bytes long"))
                }
                _ => return Ok(()),
            };
            let call: Call = match call {
                Ok(call) => call,
                Err(message) => {
                    return stream
                        .write_all(&wire::frame(&Error::Refused { message })?)
                        .await;
                }
            };

            let mut exchange = Exchange {
                caller: &caller,
                stream: stream.get_mut(),
                call,
            };
            if let Err(error) = self.route(&mut exchange).await {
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
