//! The order of a call's keys, which matters to a pattern that spans several arguments.
//!
//! A [`Value`] sorts its keys unless the app turns on `serde_json`'s `preserve_order`. That feature changes
//! the app's own JSON too, so docket leaves it alone and keeps the order beside the value.

use std::collections::HashSet;
use std::fmt;
use std::sync::LazyLock;

use serde::de::{self, Deserializer, MapAccess, SeqAccess, Visitor};
use serde::ser::{SerializeMap, Serializer};
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};

static VALUES_KEEP_ORDER: LazyLock<bool> =
    LazyLock::new(|| super::members(&json!({"b": 0, "a": 0})).next().is_some_and(|(key, _)| key == "b"));

/// Which keys of an object come first, at every depth. The log stores it in the shape of a JSON Schema.
#[derive(Debug, Clone, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct KeyOrder {
    #[serde(
        skip_serializing_if = "Vec::is_empty",
        serialize_with = "as_object",
        deserialize_with = "from_object"
    )]
    properties: Vec<(String, KeyOrder)>,
    #[serde(skip_serializing_if = "Option::is_none")]
    items: Option<Box<KeyOrder>>,
}

impl KeyOrder {
    /// Leaves every key where the value has it.
    pub(crate) fn none() -> &'static Self {
        static NONE: KeyOrder = KeyOrder { properties: Vec::new(), items: None };
        &NONE
    }

    /// The order in which JSON text has its keys, unless a parsed value keeps that by itself.
    pub(crate) fn of_text(json: &str) -> Self {
        if *VALUES_KEEP_ORDER {
            return Self::default();
        }
        serde_json::from_str::<Written>(json).map(|written| written.0).unwrap_or_default()
    }

    /// The order of a schema's properties. If they have been sorted, its `required` list still has their order.
    pub(crate) fn of_schema(schema: &Value) -> Self {
        let mut properties: Vec<_> = super::members(&schema["properties"])
            .map(|(name, part)| (name.clone(), Self::of_schema(part)))
            .collect();
        if let Some(required) = schema["required"].as_array().filter(|_| !*VALUES_KEEP_ORDER) {
            properties.sort_by_cached_key(|(name, _)| {
                required.iter().position(|listed| listed == name).unwrap_or(usize::MAX)
            });
        }
        let items = schema.get("items").map(Self::of_schema).filter(|items| !items.is_none());
        Self { properties, items: items.map(Box::new) }
    }

    /// The order in which a pattern names arguments, as `^refund order=.* amount=9` does, if it names several.
    pub(crate) fn of_pattern(pattern: &str) -> Option<Self> {
        let mut properties: Vec<(String, Self)> = Vec::new();
        for (at, _) in pattern.match_indices('=') {
            let before = pattern[..at].trim_end_matches(|c: char| c.is_ascii_alphanumeric() || c == '_');
            // In `\bamount=`, the `b` belongs to the escape.
            let name =
                pattern[before.len()..at].get(usize::from(before.ends_with('\\'))..).unwrap_or_default();
            if !name.is_empty() && properties.iter().all(|(earlier, _)| earlier != name) {
                properties.push((name.to_owned(), Self::default()));
            }
        }
        (properties.len() > 1).then_some(Self { properties, items: None })
    }

    /// The order to write a call in: the one that it arrived in, or else its schema's.
    pub(crate) fn or_else<'a>(&'a self, of_schema: &'a Self) -> &'a Self {
        if self.is_none() && !*VALUES_KEEP_ORDER { of_schema } else { self }
    }

    pub(crate) fn is_none(&self) -> bool {
        self.properties.is_empty() && self.items.is_none()
    }

    pub(crate) fn lists_several_of(&self, arguments: &Value) -> bool {
        self.properties.iter().filter(|(name, _)| arguments.get(name).is_some()).nth(1).is_some()
    }

    pub(super) fn items(&self) -> &Self {
        self.items.as_deref().unwrap_or(Self::none())
    }

    /// The members that this lists, in its order, and then the rest. Each comes with the order of its own keys.
    pub(super) fn arrange<'v, 'o>(
        &'o self,
        members: &'v Map<String, Value>,
    ) -> Vec<(&'v String, &'v Value, &'o Self)> {
        let listed = self
            .properties
            .iter()
            .filter_map(|(name, order)| members.get_key_value(name).map(|(key, value)| (key, value, order)));
        let mut arranged: Vec<_> = listed.collect();
        if arranged.len() < members.len() {
            let placed: HashSet<_> = arranged.iter().map(|(key, ..)| *key).collect();
            let rest = members.iter().filter(|(key, _)| !placed.contains(key));
            arranged.extend(rest.map(|(key, value)| (key, value, Self::none())));
        }
        arranged
    }

    /// Whether this order would move any key of `value`.
    pub(crate) fn rearranges(&self, value: &Value) -> bool {
        match value {
            Value::Array(items) => {
                self.items.as_ref().is_some_and(|order| items.iter().any(|item| order.rearranges(item)))
            }
            Value::Object(members) => {
                let listed = self.properties.iter().filter(|(name, _)| members.contains_key(name));
                listed
                    .zip(members)
                    .any(|((name, order), (key, value))| name != key || order.rearranges(value))
            }
            _ => false,
        }
    }
}

/// Serializes a value with its keys in this order.
pub(crate) struct InOrder<'a>(pub(crate) &'a Value, pub(crate) &'a KeyOrder);

impl Serialize for InOrder<'_> {
    fn serialize<S: Serializer>(&self, to: S) -> Result<S::Ok, S::Error> {
        match *self {
            Self(Value::Array(items), order) if !order.is_none() => {
                to.collect_seq(items.iter().map(|item| InOrder(item, order.items())))
            }
            Self(Value::Object(members), order) if !order.is_none() => to.collect_map(
                order.arrange(members).into_iter().map(|(key, value, order)| (key, InOrder(value, order))),
            ),
            Self(value, _) => value.serialize(to),
        }
    }
}

fn as_object<S: Serializer>(properties: &[(String, KeyOrder)], to: S) -> Result<S::Ok, S::Error> {
    let mut object = to.serialize_map(Some(properties.len()))?;
    properties.iter().try_for_each(|(name, order)| object.serialize_entry(name, order))?;
    object.end()
}

fn from_object<'de, D: Deserializer<'de>>(from: D) -> Result<Vec<(String, KeyOrder)>, D::Error> {
    struct Properties;
    impl<'de> Visitor<'de> for Properties {
        type Value = Vec<(String, KeyOrder)>;

        fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
            f.write_str("an object")
        }

        fn visit_map<A: MapAccess<'de>>(self, mut object: A) -> Result<Self::Value, A::Error> {
            std::iter::from_fn(|| object.next_entry().transpose()).collect()
        }
    }
    from.deserialize_map(Properties)
}

/// Reads any JSON for the order of its keys alone.
#[derive(Default)]
struct Written(KeyOrder);

impl<'de> Deserialize<'de> for Written {
    fn deserialize<D: Deserializer<'de>>(from: D) -> Result<Self, D::Error> {
        from.deserialize_any(Self::default())
    }
}

macro_rules! has_no_keys {
    ($($visit:ident($($kind:ty)?)),*) => {$(
        fn $visit<E: de::Error>(self $(, _: $kind)?) -> Result<Self, E> {
            Ok(self)
        }
    )*};
}

impl<'de> Visitor<'de> for Written {
    type Value = Self;

    fn expecting(&self, f: &mut fmt::Formatter) -> fmt::Result {
        f.write_str("JSON")
    }

    has_no_keys!(
        visit_unit(),
        visit_bool(bool),
        visit_i64(i64),
        visit_u64(u64),
        visit_f64(f64),
        visit_str(&str)
    );

    /// The first item that has keys stands for all of them.
    fn visit_seq<A: SeqAccess<'de>>(mut self, mut items: A) -> Result<Self, A::Error> {
        while let Some(Self(order)) = items.next_element()? {
            if self.0.items.is_none() && !order.is_none() {
                self.0.items = Some(Box::new(order));
            }
        }
        Ok(self)
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut object: A) -> Result<Self, A::Error> {
        while let Some((key, Self(order))) = object.next_entry()? {
            self.0.properties.push((key, order));
        }
        Ok(self)
    }
}

#[cfg(test)]
mod tests {
    use crate::{ApprovalMode, Caller, Effect, Runtime, ToolSpec};

    use super::*;

    /// `.ci/run` also runs this with the library alone, whose values sort their keys.
    #[tokio::test]
    async fn rules_and_the_log_see_the_keys_in_the_order_that_they_came_in() {
        let regex = |action: &str, pattern: &str| json!({"id": action, "match": {"type": "regex", "pattern": pattern}, "action": action});
        let policies = json!([
            regex("allow", r#"^refund order="\d+" amount=\d+$"#),
            regex("block", r#"^refund order="7"\samount=9"#)
        ]);
        let runtime = Runtime::in_memory().policy(policies).build().unwrap();
        let (caller, bare) =
            (Caller::new("a").approval(ApprovalMode::Refuse), ToolSpec::new("refund", Effect::Writes));
        let described = bare
            .clone()
            .schema(json!({"properties": {"order": {}, "amount": {}}, "required": ["order", "amount"]}));
        let rules = async |tool: &ToolSpec, arguments: crate::exec::tool::Arguments| {
            runtime
                .gate(&caller, tool, arguments)
                .await
                .map_or_else(|refusal| refusal.rules, |clearance| clearance.rules)
        };
        assert_eq!(rules(&described, json!({"order": "1", "amount": 5}).into()).await, ["allow"]);
        assert_eq!(rules(&bare, r#"{"amount": 9, "order": "7"}"#.into()).await, ["block"]);
        assert_eq!(rules(&bare, json!({"amount": 9, "order": "7"}).into()).await, ["block"]);
        assert_eq!(rules(&bare, r#"{"order": "2", "amount": 5}"#.into()).await, ["allow"]);
        let mut log = Vec::new();
        runtime.audit().export(&mut log, &mut |_, _| {}).unwrap().unwrap();
        assert!(String::from_utf8(log).unwrap().contains(r#""arguments":{"order":"2","amount":5}"#));
    }

    #[test]
    fn a_stored_order_reads_back() {
        let stored = r#"{"properties":{"z":{},"a":{"items":{"properties":{"y":{},"b":{}}}}}}"#;
        let order: KeyOrder = serde_json::from_str(stored).unwrap();
        assert_eq!(serde_json::to_string(&order).unwrap(), stored);
        let value = json!({"a": [{"b": 1, "y": 2}], "m": 0, "z": 3});
        assert_eq!(
            serde_json::to_string(&InOrder(&value, &order)).unwrap(),
            r#"{"z":3,"a":[{"y":2,"b":1}],"m":0}"#
        );
    }
}
