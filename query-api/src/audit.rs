//! Who has asked for what, and who is asking.

use std::convert::Infallible;
use std::net::SocketAddr;

use axum::extract::{ConnectInfo, FromRequestParts, State};
use axum::http::request::Parts;
use axum::routing::get;
use axum::{Json, Router};
use serde::Serialize;
use utoipa::{OpenApi, ToSchema};
use warpwatch_profile::time::Time;
use warpwatch_store::Actor;

use crate::Api;
use crate::params::{NoParams, PageParams, Params};
use crate::problem::Problem;

#[derive(OpenApi)]
#[openapi(paths(list_audit))]
pub(crate) struct Routes;

pub(crate) fn routes() -> Router<Api> {
    Router::new().route("/v1/audit", get(list_audit))
}

/// The sender of a request that has passed the guard, which admits only the admin token.
pub(crate) struct Caller(pub(crate) Actor);

impl<S: Sync> FromRequestParts<S> for Caller {
    type Rejection = Infallible;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Infallible> {
        // Not `X-Forwarded-For`, in which a client can write anything.
        let peer = parts.extensions.get::<ConnectInfo<SocketAddr>>();
        let address = peer.map(|peer| peer.ip().to_canonical().to_string()).unwrap_or_default();
        Ok(Self(Actor { name: "admin".into(), address }))
    }
}

#[derive(Serialize, ToSchema)]
#[schema(as = AuditRecord)]
struct Record {
    #[schema(value_type = String, format = DateTime)]
    time: Time,
    /// `admin`, or `server` for what a server does by itself.
    actor: String,
    /// The IP address that the request came from. Null for a server.
    address: Option<String>,
    /// What was asked for, such as `burst` or `dump`.
    action: String,
    /// Of what, such as a selector.
    target: String,
    /// `accepted` or `refused`.
    outcome: String,
    /// What was begun, or why not.
    detail: String,
}

#[derive(Serialize, ToSchema)]
struct AuditReply {
    /// The latest first.
    records: Vec<Record>,
    /// The `offset` of the next page. Null on the last.
    next_offset: Option<usize>,
}

/// Lists the requests that reach into nodes, refused ones too.
#[utoipa::path(
    get,
    path = "/api/v1/audit",
    params(PageParams),
    responses((status = OK, description = "The records.", body = AuditReply)),
)]
async fn list_audit(
    State(api): State<Api>,
    Params(page, NoParams {}): Params<PageParams, NoParams>,
) -> Result<Json<AuditReply>, Problem> {
    let (stored, next_offset) =
        page.read(|offset, limit| api.store.audit_records(offset, limit)).await?;
    let records = stored.into_iter().map(|(time, one)| Record {
        time,
        actor: one.actor,
        address: Some(one.address).filter(|address| !address.is_empty()),
        action: one.action,
        target: one.target,
        outcome: one.outcome,
        detail: one.detail,
    });
    Ok(Json(AuditReply { records: records.collect(), next_offset }))
}
