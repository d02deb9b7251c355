//! `warpwatch server`: the database, gRPC, the HTTP API and the UI, on one port.

use std::io::{self, ErrorKind};
use std::net::{Ipv4Addr, Ipv6Addr, SocketAddr};
use std::path::{Path, PathBuf};
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use axum::serve::ListenerExt;
use tokio::net::TcpListener;
use tokio::task::{JoinHandle, JoinSet};
use tokio::time::{Instant, timeout_at};
use tokio_util::sync::CancellationToken;
use warpwatch_store::engine::Engine;
use warpwatch_store::{DataFolder, Endpoint, Store, Token};

use crate::output::{self, usage};
use crate::{alerting, automatic, llm, signals};

/// Where a server listens unless it is told otherwise.
pub const DEFAULT_LISTEN: &str = "127.0.0.1:7410";

/// How long requests in flight get to finish when the server stops.
const DRAIN_LIMIT: Duration = Duration::from_secs(10);

/// The options of a server.
#[derive(Clone, clap::Args)]
#[group(id = "server-options")]
pub struct Args {
    /// The address to serve on; port 0 picks a free one
    #[arg(long, value_name = "HOST:PORT", default_value = DEFAULT_LISTEN)]
    pub listen: String,
    /// Where to keep data [default: /var/lib/warpwatch for root, else ~/.local/share/warpwatch]
    #[arg(long, value_name = "DIR")]
    pub data_dir: Option<PathBuf>,
    /// Use this ClickHouse, not the embedded one
    #[arg(long, value_name = "http://USER:PASSWORD@HOST:8123/DATABASE")]
    pub clickhouse_url: Option<String>,
    /// The admin token [default: one made at the first start, and kept in the data folder]
    #[arg(long)]
    pub token: Option<String>,
    #[command(flatten)]
    pub alerting: alerting::Args,
    #[command(flatten)]
    pub automatic: automatic::Args,
    #[command(flatten)]
    pub llm: llm::Args,
}

/// The folder that was given, or this user's usual one.
pub fn data_dir(given: Option<&Path>) -> Result<PathBuf> {
    let usual = || {
        if nix::unistd::Uid::effective().is_root() {
            return Some(PathBuf::from("/var/lib"));
        }
        let chosen =
            std::env::var_os("XDG_DATA_HOME").map(PathBuf::from).filter(|path| path.is_absolute());
        chosen.or_else(|| Some(std::env::home_dir()?.join(".local/share")))
    };
    (given.map(Path::to_owned).or_else(|| Some(usual()?.join("warpwatch"))))
        .context("there is no home folder to keep data in; pass --data-dir")
}

/// A server that is answering requests.
pub struct Running {
    /// Where this machine reaches it.
    pub address: SocketAddr,
    /// The admin token.
    pub token: Token,
    token_was_given: bool,
    shutdown: CancellationToken,
    serving: JoinHandle<io::Result<()>>,
    alerting: JoinSet<()>,
    engine: Option<Engine>,
}

impl Running {
    /// The base URL for clients and agents.
    pub fn url(&self) -> String {
        format!("http://{}", self.address)
    }

    /// The link to print. It signs in, unless the user chose the token, which then stays out of logs.
    pub fn link(&self) -> String {
        if self.token_was_given {
            return format!("{}/", self.url());
        }
        let token: String =
            form_urlencoded::byte_serialize(self.token.reveal().as_bytes()).collect();
        format!("{}/?token={token}", self.url())
    }

    /// Finishes the requests in flight and releases its leases, then stops the embedded engine.
    pub async fn stop(mut self) {
        self.shutdown.cancel();
        let deadline = Instant::now() + DRAIN_LIMIT;
        if timeout_at(deadline, self.serving).await.is_err() {
            tracing::warn!("some requests did not finish in time, and were cut off");
        }
        while let Ok(Some(_)) = timeout_at(deadline, self.alerting.join_next()).await {}
        drop(self.alerting);
        if let Some(engine) = self.engine {
            engine.stop().await;
        }
    }
}

/// Starts a server, and returns once it is ready.
pub async fn start(args: &Args) -> Result<Running> {
    // Parsed here because clap would repeat a secret in its error.
    let given = args.token.as_deref().map(str::parse::<Token>).transpose().map_err(usage)?;
    let endpoint =
        args.clickhouse_url.as_deref().map(str::parse::<Endpoint>).transpose().map_err(usage)?;
    let alerting = args.alerting.settings()?;
    let automatic = args.automatic.settings(alerting.step_millis());
    let model = args.llm.settings()?;
    let data_dir = || data_dir(args.data_dir.as_deref());

    // Whatever can fail quickly comes before the engine, which may need a download.
    let database = match endpoint {
        Some(endpoint) => Database::External(endpoint),
        None => Database::Embedded(DataFolder::lock(&data_dir()?)?),
    };
    let listener = listen(&args.listen).await?;
    let token = match &given {
        Some(token) => token.clone(),
        None => DataFolder::read_or_make_token(&data_dir()?)?,
    };
    let (store, engine) = database.open().await?;

    let shutdown = CancellationToken::new();
    let ingest = warpwatch_ingest::service(store.clone(), token.clone(), shutdown.clone()).await?;
    let mut address = listener.local_addr()?;
    tracing::info!("listening on {address}");
    if address.ip().is_unspecified() {
        address.set_ip(if address.is_ipv4() {
            Ipv4Addr::LOCALHOST.into()
        } else {
            Ipv6Addr::LOCALHOST.into()
        });
    }
    let mut alerting = alerting.start(&store, &format!("http://{address}"), &shutdown)?;
    alerting.spawn(warpwatch_query_api::collect_captures(store.clone(), shutdown.clone()));
    alerting.spawn(warpwatch_alerts::capture::run(store.clone(), automatic, shutdown.clone()));
    let router = llm::router(model, store, token.clone(), &shutdown, &mut alerting)
        .route_service(&format!("{}{{method}}", warpwatch_ingest::PATH), ingest);
    let listener = listener.tap_io(|connection| drop(connection.set_nodelay(true)));
    // The audit record says where each request came from.
    let router = router.into_make_service_with_connect_info::<SocketAddr>();
    let serving =
        axum::serve(listener, router).with_graceful_shutdown(shutdown.clone().cancelled_owned());
    let serving = tokio::spawn(serving.into_future());
    let token_was_given = given.is_some();
    Ok(Running { address, token, token_was_given, shutdown, serving, alerting, engine })
}

enum Database {
    External(Endpoint),
    Embedded(DataFolder),
}

impl Database {
    async fn open(self) -> Result<(Store, Option<Engine>)> {
        match self {
            Self::External(endpoint) => {
                let store = Store::connect(endpoint.clone()).await;
                Ok((
                    store.with_context(|| format!("cannot use --clickhouse-url {endpoint}"))?,
                    None,
                ))
            }
            Self::Embedded(folder) => {
                let engine = Engine::start(folder).await?;
                Ok((Store::embedded(&engine).await?, Some(engine)))
            }
        }
    }
}

async fn listen(address: &str) -> Result<TcpListener> {
    TcpListener::bind(address).await.map_err(|error| match error.kind() {
        ErrorKind::AddrInUse => anyhow!(
            "{address} is already in use; stop what is using it, or choose another --listen"
        ),
        ErrorKind::InvalidInput => usage(format!(
            "--listen {address:?} is not an address; use HOST:PORT, such as 127.0.0.1:7410"
        )),
        _ => anyhow!("cannot listen on {address}: {error}; choose another --listen"),
    })
}

/// Serves until a signal asks it to stop.
pub async fn run(args: Args) -> Result<()> {
    let mut stop = std::pin::pin!(signals::stop_requested()?);
    let server = tokio::select! {
        server = start(&args) => server?,
        () = &mut stop => return Ok(()),
    };
    output::print(format!("Warpwatch is ready: {}\n", server.link()))?;
    stop.await;
    server.stop().await;
    Ok(())
}
