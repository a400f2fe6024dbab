//! Connections: how many, for how long, and with TLS or without.

use std::cell::RefCell;
use std::collections::HashMap;
use std::net::IpAddr;
use std::path::Path;
use std::rc::{Rc, Weak};
use std::sync::Arc;
use std::time::Duration;

use axum::{Extension, Router};
use hyper::server::conn::http1;
use hyper_util::rt::{TokioIo, TokioTimer};
use hyper_util::service::TowerToHyperService;
use nix::sys::socket::{setsockopt, sockopt};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use tokio::io::{AsyncRead, AsyncWrite};
use tokio::net::TcpListener;
use tokio::sync::Semaphore;
use tokio::task::{LocalSet, spawn_local};
use tokio::time::{sleep, timeout};
use tokio_rustls::TlsAcceptor;

use crate::config::Web;
use crate::sys;

/// Well within the usual limit of 1,024 descriptors.
const MAX_CONNECTIONS: usize = 512;
const PER_ADDRESS: usize = 256;
/// For a TLS handshake, for a request's head, and between requests.
pub(super) const PATIENCE: Duration = Duration::from_secs(10);
/// For a client that does not read, in milliseconds.
const WRITE_PATIENCE: u32 = 60_000;
const MAX_HEAD: usize = 32 << 10;

fn acceptor(certificate: &Path, key: &Path) -> Result<TlsAcceptor, String> {
    let unreadable = |path: &Path, error| {
        format!(
            "cannot read {}: {error}; it has to be PEM that this user may read",
            path.display()
        )
    };
    let chain = CertificateDer::pem_file_iter(certificate)
        .and_then(Iterator::collect)
        .map_err(|error| unreadable(certificate, error))?;
    let secret = PrivateKeyDer::from_pem_file(key).map_err(|error| unreadable(key, error))?;
    let config = rustls::ServerConfig::builder_with_provider(crate::tls_provider())
        .with_safe_default_protocol_versions()
        .and_then(|config| config.with_no_client_auth().with_single_cert(chain, secret));
    config
        .map(|config| Arc::new(config).into())
        .map_err(|error| {
            format!(
                "cannot use {} with {}: {error}",
                certificate.display(),
                key.display()
            )
        })
}

pub(super) async fn serve(settings: &Web, app: Router) -> Result<(), String> {
    let tls = settings
        .tls
        .as_ref()
        .map(|(certificate, key)| acceptor(certificate, key))
        .transpose()?;
    let failed = |error| {
        format!(
            "cannot listen on {}: {}",
            settings.listen,
            sys::describe(&error)
        )
    };
    let listener = TcpListener::bind(settings.listen).await.map_err(failed)?;
    eprintln!(
        "cronward-web is listening on {}",
        listener.local_addr().map_err(failed)?
    );
    let _ = sd_notify::notify(&[sd_notify::NotifyState::Ready]);

    static ROOM: Semaphore = Semaphore::const_new(MAX_CONNECTIONS);
    let by_address = RefCell::new(HashMap::<IpAddr, Weak<()>>::new());
    let accept = async {
        loop {
            let room = ROOM.acquire().await;
            let Ok((stream, peer)) = listener.accept().await else {
                sleep(Duration::from_millis(100)).await;
                continue;
            };
            let mut by_address = by_address.borrow_mut();
            by_address.retain(|_, seats| seats.strong_count() > 0);
            let seat = by_address
                .get(&peer.ip())
                .and_then(Weak::upgrade)
                .unwrap_or_default();
            by_address.insert(peer.ip(), Rc::downgrade(&seat));
            if Rc::strong_count(&seat) > PER_ADDRESS {
                continue;
            }

            let _ = (
                stream.set_nodelay(true),
                setsockopt(&stream, sockopt::TcpUserTimeout, &WRITE_PATIENCE),
            );
            let (app, tls) = (app.clone(), tls.clone());
            spawn_local(async move {
                match tls {
                    None => converse(stream, app, peer.ip()).await,
                    Some(tls) => {
                        if let Ok(Ok(stream)) = timeout(PATIENCE, tls.accept(stream)).await {
                            converse(stream, app, peer.ip()).await;
                        }
                    }
                }
                drop((room, seat));
            });
        }
    };
    LocalSet::new().run_until(accept).await
}

async fn converse(stream: impl AsyncRead + AsyncWrite + Unpin, app: Router, peer: IpAddr) {
    let service =
        TowerToHyperService::new(Router::new().fallback_service(app).layer(Extension(peer)));
    let mut http = http1::Builder::new();
    http.timer(TokioTimer::new())
        .header_read_timeout(PATIENCE)
        .max_buf_size(MAX_HEAD);
    let _ = http.serve_connection(TokioIo::new(stream), service).await;
}
