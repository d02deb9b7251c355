//! Everything that Warpwatch keeps, and every SQL statement that touches it.
//!
//! - [`Store`] writes batches and answers queries. Connecting brings the schema up to date.
//! - [`engine`] runs ClickHouse as a child process, for a server that is given no other.
//! - [`Token`] guards the data.
//!
//! ```no_run
//! # async fn example() -> Result<(), Box<dyn std::error::Error>> {
//! use warpwatch_profile::time::{Range, Time};
//! use warpwatch_profile::ProfileType;
//! use warpwatch_store::{Scope, Store};
//!
//! let store = Store::connect("http://127.0.0.1:8123".parse()?).await?;
//! let range = Range::parse("now-1h", "now", Time::now())?;
//! let scope = Scope { selector: r#"{service="train"}"#.parse()?, range };
//! let profile = store.profile(ProfileType::Cpu, &scope).await?;
//! # Ok(())
//! # }
//! ```

mod agents;
mod audit;
mod captures;
mod claims;
mod commands;
mod connection;
mod dictionary;
mod endpoint;
pub mod engine;
mod error;
mod explanations;
mod folder;
mod migrate;
mod read;
mod recording;
mod regressions;
mod secret;
mod traces;
mod write;

pub use agents::Agent;
pub use audit::{Actor, AuditRecord};
pub use captures::{CaptureRow, Progress};
pub use claims::ImportClaim;
pub use connection::Store;
pub use endpoint::{Endpoint, EndpointError};
pub use error::StoreError;
pub use explanations::ExplanationRow;
pub use folder::{DataFolder, FolderError};
pub use read::history::{Costs, StackSum, Watched};
pub use read::runs::Run;
pub use read::{Bucket, LabelValues, MetricLine, MetricsWanted, Rate, RateLine, Scope};
pub use recording::Recording;
pub use regressions::{Delivery, RegressionEvent, RegressionFilter, StoredRegression};
pub use secret::{Token, TokenError};
pub use traces::{NewTrace, StoredTrace, TraceFile};
