//! What there is to choose from.

use std::collections::BTreeMap;

use axum::Json;
use axum::extract::State;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use warpwatch_profile::ProfileType;

use crate::Api;
use crate::params::{Params, ScopeParams, label_name};
use crate::problem::Problem;

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct LabelsParams {
    /// Lists only the label with this name.
    name: Option<String>,
}

/// The labels and types within a selector and a range.
#[derive(Serialize, ToSchema)]
pub(crate) struct LabelsReply {
    /// The sorted values of each label.
    labels: BTreeMap<String, Vec<String>>,
    /// The types that have any value above zero, whatever `type` was asked for.
    types: Vec<ProfileType>,
}

/// Lists the labels of the series that were watched.
#[utoipa::path(
    get,
    path = "/api/v1/labels",
    params(ScopeParams, LabelsParams),
    responses((status = OK, description = "The labels.", body = LabelsReply)),
)]
pub(crate) async fn labels(
    State(api): State<Api>,
    Params(scope, params): Params<ScopeParams, LabelsParams>,
) -> Result<Json<LabelsReply>, Problem> {
    let (profile_type, scope) = (scope.given_type()?, scope.scope()?);
    let name = label_name("name", params.name.as_deref())?;
    let (labels, types) = tokio::try_join!(
        api.store.label_values(profile_type, &scope, name.as_deref()),
        api.store.types(&scope)
    )?;
    Ok(Json(LabelsReply { labels, types }))
}
