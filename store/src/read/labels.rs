//! What there is to choose from within a scope.

use std::collections::BTreeMap;

use warpwatch_profile::ProfileType;

use super::{Scope, fetch};
use crate::{Store, StoreError};

const MAX_VALUES: usize = 200_000;

/// The sorted values of each label, by its name.
pub type LabelValues = BTreeMap<String, Vec<String>>;

impl Store {
    /// The labels of the series that were watched, for one type or any, and with one name or any.
    pub async fn label_values(
        &self,
        profile_type: Option<ProfileType>,
        scope: &Scope,
        name: Option<&str>,
    ) -> Result<LabelValues, StoreError> {
        let sql = "SELECT DISTINCT CAST(name AS String) AS label, value \
                   FROM series ARRAY JOIN mapKeys(labels) AS name, mapValues(labels) AS value \
                   WHERE ({name:String} = '' OR name = {name:String}) \
                   AND id IN (SELECT series FROM coverage WHERE type IN {types:Array(UInt8)} AND $ROWS) \
                   ORDER BY label, value LIMIT {limit:UInt64}";
        let types = ProfileType::ALL
            .into_iter()
            .filter(|one| profile_type.is_none_or(|wanted| wanted == *one));
        let query = (self.scoped(sql, scope))
            .param("name", name.unwrap_or_default())
            .param("types", types.map(|one| one as u8).collect::<Vec<_>>());
        let mut labels = LabelValues::new();
        for (name, value) in fetch::<(String, String)>(query, MAX_VALUES, "label values").await? {
            labels.entry(name).or_default().push(value);
        }
        Ok(labels)
    }

    /// The types that have any value above zero.
    pub async fn types(&self, scope: &Scope) -> Result<Vec<ProfileType>, StoreError> {
        let sql = "SELECT DISTINCT type FROM coverage WHERE total > 0 AND $ROWS \
                   ORDER BY type LIMIT {limit:UInt64}";
        let numbers: Vec<u8> = fetch(self.scoped(sql, scope), 256, "types").await?;
        Ok(numbers
            .into_iter()
            .filter_map(|number| ProfileType::from_number(number.into()))
            .collect())
    }
}
