//! Query parameters. One that is misspelt is refused, since ignoring it would give a wrong answer.

use std::collections::BTreeSet;
use std::fmt::Display;
use std::str::FromStr;

use axum::extract::FromRequestParts;
use axum::http::request::Parts;
use serde::Deserialize;
use serde::de::DeserializeOwned;
use serde_json::json;
use utoipa::IntoParams;
use utoipa::openapi::path::{Parameter, ParameterIn};
use warpwatch_profile::time::{Range, Time};
use warpwatch_profile::{Labels, ProfileType, Selector};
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

/// A whole number of 1 or more.
pub(crate) fn count(name: &str, text: Option<&str>) -> Result<Option<usize>, Problem> {
    parse_with(name, text, |text| {
        text.parse().ok().filter(|count| *count > 0).ok_or("use a whole number of 1 or more")
    })
}

pub(crate) fn label_name(name: &str, text: Option<&str>) -> Result<Option<String>, Problem> {
    parse_with(name, text, |text| Labels::check_name(text).map(|()| text.to_owned()))
}

/// The second group of a route that has only one.
#[derive(Deserialize)]
pub(crate) struct NoParams {}

impl IntoParams for NoParams {
    fn into_params(_: impl Fn() -> Option<ParameterIn>) -> Vec<Parameter> {
        Vec::new()
    }
}

#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct PageParams {
    /// The most items, up to 1000. The default is 100.
    #[param(value_type = Option<u32>)]
    limit: Option<String>,
    /// How many to pass over.
    #[param(value_type = Option<u32>)]
    offset: Option<String>,
}

impl PageParams {
    /// The rows of this page, and the offset of the next if there is one. `list` takes an offset and a limit.
    pub(crate) async fn read<
        T,
        Rows: Future<Output = Result<Vec<T>, warpwatch_store::StoreError>>,
    >(
        &self,
        list: impl FnOnce(usize, usize) -> Rows,
    ) -> Result<(Vec<T>, Option<usize>), Problem> {
        let (offset, limit) = self.get()?;
        let mut rows = list(offset, limit + 1).await?;
        let next_offset = (rows.len() > limit).then_some(offset + limit);
        rows.truncate(limit);
        Ok((rows, next_offset))
    }

    /// The offset, and then the limit.
    fn get(&self) -> Result<(usize, usize), Problem> {
        let limit = count("limit", self.limit.as_deref())?.unwrap_or(100).min(1000);
        let offset = parse_with("offset", self.offset.as_deref(), |text| {
            text.parse::<u32>().map_err(|_| "use a whole number of 0 or more")
        })?;
        Ok((offset.unwrap_or(0) as usize, limit))
    }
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
        scope([&self.query, &self.from, &self.to], Time::now())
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
        scope([&self.query, &self.from, &self.to], Time::now())
    }
}

/// The two sides of a comparison.
#[derive(Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
pub(crate) struct SidesParams {
    /// The profile type. The default is `cpu`.
    #[param(value_type = Option<ProfileType>)]
    r#type: Option<String>,
    /// The current side's selector. The default selects everything.
    query: Option<String>,
    /// Its start, which is included. The default is `now-1h`.
    from: Option<String>,
    /// Its end, which is excluded. The default is `now`.
    to: Option<String>,
    /// The baseline's selector. The default is `query`.
    baseline_query: Option<String>,
    /// The baseline's start. With neither end, the baseline has the same range if its selector
    /// differs, and otherwise the range just before. With one end, it is as long as the current side.
    baseline_from: Option<String>,
    /// The baseline's end.
    baseline_to: Option<String>,
}

impl SidesParams {
    pub(crate) fn profile_type(&self) -> Result<ProfileType, Problem> {
        Ok(parse("type", self.r#type.as_deref())?.unwrap_or(ProfileType::Cpu))
    }

    /// The baseline, and then the current side.
    pub(crate) fn scopes(&self) -> Result<[Scope; 2], Problem> {
        let now = Time::now();
        let current = scope([&self.query, &self.from, &self.to], now)?;
        let selector = parse("baseline_query", self.baseline_query.as_deref())?
            .unwrap_or_else(|| current.selector.clone());
        let time = |name, text| parse_with(name, text, |text| Time::parse(text, now));
        let (start, end) = (current.range.from(), current.range.to());
        let length = end.unix_millis() - start.unix_millis();
        let (from, to) = match (
            time("baseline_from", self.baseline_from.as_deref())?,
            time("baseline_to", self.baseline_to.as_deref())?,
        ) {
            (Some(from), Some(to)) => (from, to),
            (Some(from), None) => (from, from.plus_millis(length)),
            (None, Some(to)) => (to.plus_millis(-length), to),
            (None, None) if conditions(&selector) != conditions(&current.selector) => (start, end),
            (None, None) => (start.plus_millis(-length), start),
        };
        let range = Range::new(from, to)
            .map_err(|error| Problem::bad_request(format!("the baseline: {error}")))?;
        Ok([Scope { selector, range }, current])
    }
}

/// What a selector asks, in whatever order it was written.
fn conditions(selector: &Selector) -> BTreeSet<[&str; 3]> {
    let matchers = selector.matchers().iter();
    matchers.map(|one| [one.name(), one.operator().symbol(), one.operand()]).collect()
}

fn scope(given: [&Option<String>; 3], now: Time) -> Result<Scope, Problem> {
    let [query, from, to] = given.map(Option::as_deref);
    let time = |name, text| parse_with(name, text, |text| Time::parse(text, now));
    let from = time("from", from)?.unwrap_or(Time::saturating(now.unix_millis() - 3_600_000));
    let to = time("to", to)?.unwrap_or(now);
    Ok(Scope {
        selector: parse("query", query)?.unwrap_or_default(),
        range: Range::new(from, to).map_err(Problem::bad_request)?,
    })
}
