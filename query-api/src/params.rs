//! Query parameters. One that is misspelt is refused, since ignoring it would give a wrong answer.

use std::fmt::Display;
use std::str::FromStr;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use utoipa::IntoParams;
use warpwatch_profile::time::{Range, Time};
use warpwatch_profile::{Labels, ProfileType};
use warpwatch_store::Scope;

use crate::problem::Problem;

/// A request's parameters, read as two groups. An empty value counts as none.
pub(crate) struct Params<A, B>(pub(crate) A, pub(crate) B);

impl<S: Sync, A, B> FromRequestParts<S> for Params<A, B>
where
    A: DeserializeOwned + IntoParams,
    B: DeserializeOwned + IntoParams,
{
    type Rejection = Problem;

    async fn from_request_parts(parts: &mut Parts, _: &S) -> Result<Self, Problem> {
        let described = json!([A::into_params(|| None), B::into_params(|| None)].concat());
        let known: Vec<_> = described
            .as_array()
            .into_iter()
            .flatten()
            .filter_map(|one| one["name"].as_str())
            .collect();
        let mut given = form_urlencoded::Serializer::new(String::new());
        for (name, value) in
            form_urlencoded::parse(parts.uri.query().unwrap_or_default().as_bytes())
        {
            if !known.contains(&&*name) {
                return Err(Problem::bad_request(format!(
                    "unknown parameter {name:?}; this route takes {}",
                    known.join(", ")
                )));
            }
            if !value.is_empty() {
                given.append_pair(&name, &value);
            }
        }
        let given = given.finish();
        Ok(Self(read(&given)?, read(&given)?))
    }
}

fn read<T: DeserializeOwned>(query: &str) -> Result<T, Problem> {
    serde_urlencoded::from_str(query)
        .map_err(|error| Problem::bad_request(format!("bad parameters: {error}")))
}

/// Parses a parameter if it was given, and names it in any error.
pub(crate) fn parse_with<T, E: Display>(
    name: &str,
    text: Option<&str>,
    parse: impl FnOnce(&str) -> Result<T, E>,
) -> Result<Option<T>, Problem> {
    text.map(parse).transpose().map_err(|error| Problem::bad_request(format!("{name}: {error}")))
}

pub(crate) fn parse<T: FromStr<Err: Display>>(
    name: &str,
    text: Option<&str>,
) -> Result<Option<T>, Problem> {
    parse_with(name, text, str::parse)
}

pub(crate) fn label_name(name: &str, text: Option<&str>) -> Result<Option<String>, Problem> {
    parse_with(name, text, |text| Labels::check_name(text).map(|()| text.to_owned()))
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct TypeParam {
    /// The profile type. The default is `cpu`.
    #[param(value_type = Option<ProfileType>)]
    r#type: Option<String>,
}

impl TypeParam {
    pub(crate) fn get(&self) -> Result<ProfileType, Problem> {
        Ok(parse("type", self.r#type.as_deref())?.unwrap_or(ProfileType::Cpu))
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct ScopeParams {
    /// The profile type. The default is `cpu`, or every type when listing labels.
    #[param(value_type = Option<ProfileType>)]
    r#type: Option<String>,
    /// A selector, such as `{service="train", rank=~"0|1"}`. The default selects everything.
    query: Option<String>,
    /// The start, which is included: RFC 3339, Unix seconds or milliseconds, or `now-1h` (the default).
    from: Option<String>,
    /// The end, which is excluded. The default is `now`.
    to: Option<String>,
}

impl ScopeParams {
    pub(crate) fn given_type(&self) -> Result<Option<ProfileType>, Problem> {
        parse("type", self.r#type.as_deref())
    }

    pub(crate) fn profile_type(&self) -> Result<ProfileType, Problem> {
        Ok(self.given_type()?.unwrap_or(ProfileType::Cpu))
    }

    pub(crate) fn scope(&self) -> Result<Scope, Problem> {
        scope([&self.query, &self.from, &self.to])
    }
}

/// A selector and a range, for a route that has no profile type.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct UntypedScopeParams {
    /// A selector. The default selects everything.
    query: Option<String>,
    /// The start, which is included. The default is `now-1h`.
    from: Option<String>,
    /// The end, which is excluded. The default is `now`.
    to: Option<String>,
}

impl UntypedScopeParams {
    pub(crate) fn scope(&self) -> Result<Scope, Problem> {
        scope([&self.query, &self.from, &self.to])
    }
}

fn scope(given: [&Option<String>; 3]) -> Result<Scope, Problem> {
    let ([query, from, to], now) = (given.map(Option::as_deref), Time::now());
    let time = |name, text| parse_with(name, text, |text| Time::parse(text, now));
    let from = time("from", from)?.unwrap_or(Time::saturating(now.unix_millis() - 3_600_000));
    let to = time("to", to)?.unwrap_or(now);
    Ok(Scope {
        selector: parse("query", query)?.unwrap_or_default(),
        range: Range::new(from, to).map_err(Problem::bad_request)?,
    })
}
